use std::{process::ExitCode, time::Duration};

use plugbridge_kit::{Context, Json, Parameters, Plugin, Resource, Result, Tool, ToolError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Add two 64-bit integers.
#[derive(Deserialize, JsonSchema)]
struct Add {
    a: i64,
    b: i64,
}

#[derive(Serialize, JsonSchema)]
struct Sum {
    sum: i64,
}

async fn add(Parameters(Add { a, b }): Parameters<Add>) -> Result<Json<Sum>> {
    let overflow = || ToolError::new("The sum does not fit in 64 bits.").with_code("overflow");
    let sum = a.checked_add(b).ok_or_else(overflow)?;
    Ok(Json(Sum { sum }))
}

/// Count from 1, streaming one number a line.
#[derive(Deserialize, JsonSchema)]
struct Count {
    #[schemars(range(min = 1, max = 1000))]
    to: u32,
    /// The pause after each number; 100 if left out.
    delay_ms: Option<u64>,
}

async fn count(Parameters(Count { to, delay_ms }): Parameters<Count>, ctx: Context) {
    for number in 1..=to {
        ctx.progress(number.into(), Some(to.into()), "");
        ctx.chunk(format!("{number}\n")).await;
        // A cancel or the deadline interrupts this, like any other await.
        tokio::time::sleep(Duration::from_millis(delay_ms.unwrap_or(100))).await;
    }
}

async fn about() -> &'static str {
    "my-plugin is a plugbridge plugin."
}

fn plugin() -> Plugin {
    Plugin::new("my-plugin")
        .version(env!("CARGO_PKG_VERSION"))
        .tool(Tool::new("add", add).read_only(true))
        .tool(Tool::new("count", count).read_only(true))
        .resource(Resource::new("about", about).description("What this plugin is."))
}

#[tokio::main]
async fn main() -> ExitCode {
    plugin().run().await
}

#[cfg(test)]
mod tests;
