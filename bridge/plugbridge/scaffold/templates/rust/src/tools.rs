//! The tools and resources. To add one, write its handler and list it in `plugin`.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use crate::pb::{CallError, CallResult, Resource, Tool, ToolHints};
use crate::{Call, Outcome, Plugin};

const DEFAULT_DELAY_MS: u64 = 100;

/// The bridge checks arguments against the input schema, but does not fill in its defaults.
pub fn plugin() -> Plugin {
    let int64 = json!({"type": "integer", "minimum": i64::MIN, "maximum": i64::MAX});
    let read_only = Some(ToolHints {
        read_only: Some(true),
        ..Default::default()
    });

    Plugin::new("my-plugin", env!("CARGO_PKG_VERSION"))
        .tool(
            add,
            Tool {
                name: "add".into(),
                description: "Add two 64-bit integers.".into(),
                hints: read_only,
                input_schema_json: json!({
                    "type": "object",
                    "properties": {"a": int64, "b": int64},
                    "required": ["a", "b"],
                    "additionalProperties": false,
                })
                .to_string(),
                output_schema_json: json!({
                    "type": "object",
                    "properties": {"sum": {"type": "integer"}},
                    "required": ["sum"],
                })
                .to_string(),
                ..Default::default()
            },
        )
        .tool(
            count,
            Tool {
                name: "count".into(),
                description: "Count from 1, streaming one number a line.".into(),
                hints: read_only,
                streaming: true,
                input_schema_json: json!({
                    "type": "object",
                    "properties": {
                        "to": {"type": "integer", "minimum": 1, "maximum": 1000},
                        "delay_ms": {
                            "type": "integer",
                            "minimum": 0,
                            "maximum": 60000,
                            "default": DEFAULT_DELAY_MS,
                        },
                    },
                    "required": ["to"],
                    "additionalProperties": false,
                })
                .to_string(),
                ..Default::default()
            },
        )
        .resource(
            about,
            Resource {
                uri: "about".into(),
                name: "About".into(),
                description: "What this plugin is.".into(),
                mime_type: "text/plain".into(),
                ..Default::default()
            },
        )
}

#[derive(Deserialize)]
struct AddArguments {
    a: i64,
    b: i64,
}

async fn add(call: Call) -> Outcome {
    let AddArguments { a, b } = call.arguments()?;
    let sum = a.checked_add(b).ok_or_else(|| CallError {
        suggestion: "Use smaller numbers.".into(),
        ..CallError::new("overflow", "The sum does not fit in 64 bits.")
    })?;
    Ok(CallResult::json(json!({"sum": sum})))
}

#[derive(Deserialize)]
struct CountArguments {
    to: u32,
    delay_ms: Option<u64>,
}

async fn count(call: Call) -> Outcome {
    let CountArguments { to, delay_ms } = call.arguments()?;
    let delay = Duration::from_millis(delay_ms.unwrap_or(DEFAULT_DELAY_MS));
    for number in 1..=to {
        call.progress(number.into(), Some(to.into())).await;
        call.chunk(format!("{number}\n")).await;
        // A cancel or the deadline interrupts this, like any other await.
        tokio::time::sleep(delay).await;
    }
    // An empty result makes the chunks the result.
    Ok(CallResult::default())
}

async fn about(_call: Call) -> Outcome {
    let text = "my-plugin is a plugbridge plugin.";
    Ok(CallResult::text(text))
}
