//! The tools, resources and prompts that the official conformance suite calls by name.

use std::future::ready;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use plugbridge_kit::{
    Content, Context, Json, Level, Message, Parameters, Plugin, Prompt, Question, Resource, Result,
    State, Tool, ToolError,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const PIXEL: &[u8] = b"\x89PNG\x0d\x0a\x1a\x0a\0\0\0\x0dIHDR\0\0\0\x01\0\0\0\x01\x08\x02\
    \0\0\0\x90wS\xde\0\0\0\x0cIDATx\x9cc\xf8\xcf\xc0\0\0\x03\x01\x01\
    \0\xc9\xfe\x92\xef\0\0\0\0IEND\xaeB\x60\x82";
const SILENCE: &[u8] = b"RIFF\x24\0\0\0WAVEfmt\x20\x10\0\0\0\x01\0\x01\0\x40\x1f\
    \0\0\x40\x1f\0\0\x01\0\x08\0data\0\0\0\0";
const PAUSE: Duration = Duration::from_millis(50);

type Round = Vec<(&'static str, Question)>;
type Counter = std::sync::Arc<AtomicUsize>;

pub fn pixel() -> Content {
    Content::image(PIXEL, "image/png")
}

fn file(text: &str, uri: &str, mime_type: &str) -> Content {
    Content::text(text).with_uri(uri).with_mime_type(mime_type)
}

fn constant(name: &str, content: Vec<Content>) -> Tool {
    Tool::new(name, move || ready(content.clone())).description("Always gives the same.")
}

fn form(message: &str, fields: Value) -> Question {
    let all = fields.as_object().into_iter().flatten();
    let required = all.filter(|(_, field)| field.get("default").is_none());
    let required: Vec<_> = required.map(|(name, _)| name).collect();
    let schema = json!({"type": "object", "properties": fields, "required": required});
    Question::new(
        "elicitation/create",
        json!({"message": message, "requestedSchema": schema}),
    )
}

fn one_field(message: &str, name: &str, kind: &str) -> Question {
    form(message, json!({name: {"type": kind}}))
}

fn name() -> Question {
    one_field("What is your name?", "name", "string")
}

fn roots() -> Question {
    Question::new("roots/list", json!({}))
}

fn sampling(text: &str) -> Question {
    let turn = json!({"role": "user", "content": {"type": "text", "text": text}});
    Question::new(
        "sampling/createMessage",
        json!({"messages": [turn], "maxTokens": 100}),
    )
}

async fn ask_rounds(ctx: Context, ending: &str, rounds: Vec<Round>) -> Result<String> {
    let mut answers = Vec::new();
    for round in &rounds {
        answers.push(ctx.ask(round).await?);
    }
    Ok(format!("{ending} {}", json!(answers)))
}

fn asker(name: &str, ending: &'static str, rounds: Vec<Round>) -> Tool {
    let ask = move |ctx: Context| ask_rounds(ctx, ending, rounds.clone());
    Tool::new(name, ask).description("Asks the client.")
}

/// The suite also volunteers an answer to this one, with no state.
async fn ask_unsealed(ctx: Context) -> Result<String> {
    let answers = ctx.ask_unsealed(&[("user_name", name())]).await?;
    Ok(format!("Done: {}", json!([answers])))
}

fn askers() -> Vec<Tool> {
    let sure = one_field("Sure?", "ok", "boolean");
    let defaults = json!({
        "name": {"type": "string", "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        "verified": {"type": "boolean", "default": true},
    });
    let options = json!({"type": "string", "enum": ["option1", "option2", "option3"]});
    let titled = json!([
        {"const": "value1", "title": "Value1"},
        {"const": "value2", "title": "Value2"},
    ]);
    let enums = json!({
        "untitledSingle": options,
        "titledSingle": {"type": "string", "oneOf": titled},
        "legacyEnum": {"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
        "untitledMulti": {"type": "array", "items": options},
        "titledMulti": {"type": "array", "items": {"anyOf": titled}},
    });
    let once = |name, key, question| asker(name, "Done:", vec![vec![(key, question)]]);
    let colour = one_field("Which colour?", "color", "string");
    let three = vec![
        ("user_name", name()),
        ("greeting", sampling("Greet me.")),
        ("client_roots", roots()),
    ];
    vec![
        once(
            "test_missing_capability",
            "question",
            sampling("Anyone there?"),
        ),
        once("test_streaming_elicitation", "user_name", name()),
        Tool::new("test_input_required_result_elicitation", ask_unsealed)
            .description("Asks the client."),
        once(
            "test_input_required_result_sampling",
            "capital_question",
            sampling("What is the capital of France?"),
        ),
        once(
            "test_input_required_result_list_roots",
            "client_roots",
            roots(),
        ),
        asker(
            "test_input_required_result_request_state",
            "state-ok",
            vec![vec![("confirm", sure.clone())]],
        ),
        once("test_input_required_result_tampered_state", "confirm", sure),
        asker(
            "test_input_required_result_multi_round",
            "Done:",
            vec![vec![("step1", name())], vec![("step2", colour)]],
        ),
        asker(
            "test_input_required_result_multiple_inputs",
            "Done:",
            vec![three],
        ),
        once(
            "test_elicitation_sep1034_defaults",
            "defaults",
            form("Check these.", defaults),
        ),
        once(
            "test_elicitation_sep1330_enums",
            "enums",
            form("Choose.", enums),
        ),
    ]
}

async fn ask_what_is_possible(ctx: Context) -> Result<Value> {
    let mut questions = vec![
        ("elicitation", name()),
        ("sampling", sampling("Hello?")),
        ("roots", roots()),
    ];
    let capabilities = ctx.client_capabilities();
    questions.retain(|(key, _)| capabilities.get(key).is_some());
    Ok(ctx.ask(&questions).await?.into())
}

#[derive(Deserialize, JsonSchema)]
struct Sample {
    prompt: String,
}

async fn sample(Parameters(Sample { prompt }): Parameters<Sample>, ctx: Context) -> Result<String> {
    Ok(format!("LLM response: {}", ctx.sample(prompt, 100).await?))
}

#[derive(Deserialize, JsonSchema)]
struct Elicit {
    message: String,
}

async fn elicit(Parameters(args): Parameters<Elicit>, ctx: Context) -> Result<String> {
    let fields = json!({"username": {"type": "string"}, "email": {"type": "string"}});
    let answers = ctx.ask(&[("who", form(&args.message, fields))]).await?;
    Ok(format!("User response: {}", json!(answers)))
}

async fn log(ctx: Context) -> &'static str {
    for stage in [
        "execution started",
        "processing data",
        "execution completed",
    ] {
        ctx.log(Level::Info, format!("Tool {stage}"));
        tokio::time::sleep(PAUSE).await;
    }
    "Logged."
}

async fn progress(ctx: Context) -> &'static str {
    for done in [0.0, 50.0, 100.0] {
        ctx.progress(done, Some(100.0), "");
        tokio::time::sleep(PAUSE).await;
    }
    "Finished."
}

async fn fail() -> Result<()> {
    Err(ToolError::new(
        "This tool intentionally returns an error for testing",
    ))
}

async fn add_tool(State(counter): State<Counter>, ctx: Context) {
    let name = format!("added_{}", counter.fetch_add(1, Ordering::Relaxed));
    ctx.plugin().add_tool(constant(&name, vec!["New.".into()]));
}

async fn add_prompt(State(counter): State<Counter>, ctx: Context) {
    let name = format!("added_{}", counter.fetch_add(1, Ordering::Relaxed));
    ctx.plugin().add_prompt(simple_prompt(&name));
}

async fn static_text() -> &'static str {
    "This is the content of the static text resource."
}

/// Data by id.
#[derive(Deserialize, JsonSchema)]
struct ById {
    id: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Data {
    id: String,
    template_test: bool,
    data: String,
}

async fn data(Parameters(ById { id }): Parameters<ById>) -> Json<Data> {
    Json(Data {
        data: format!("Data for ID: {id}"),
        id,
        template_test: true,
    })
}

fn simple_prompt(name: &str) -> Prompt {
    Prompt::new(name, async || "This is a simple prompt for testing.").description("Takes nothing.")
}

/// Takes two arguments.
#[derive(Deserialize, JsonSchema)]
struct Two {
    arg1: String,
    arg2: String,
}

async fn with_arguments(Parameters(Two { arg1, arg2 }): Parameters<Two>) -> String {
    format!("Prompt with arguments: arg1='{arg1}', arg2='{arg2}'")
}

/// Embeds a resource.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Embed {
    resource_uri: String,
}

async fn with_resource(Parameters(args): Parameters<Embed>) -> Vec<Message> {
    vec![
        Message::user(file("Embedded.", &args.resource_uri, "text/plain")),
        Message::user("Use the resource above."),
    ]
}

async fn with_image() -> Vec<Message> {
    vec![
        Message::user(pixel()),
        Message::user("Describe the image above."),
    ]
}

async fn asking_prompt(ctx: Context) -> Result<String> {
    let question = one_field("Which context?", "context", "string");
    let answers = ctx.ask(&[("user_context", question)]).await?;
    Ok(format!("Use {}", json!(answers)))
}

pub fn plugin() -> Plugin {
    let plugin = Plugin::new("conformance").state(Counter::default());
    for tool in askers() {
        plugin.add_tool(tool);
    }
    for tool in [
        Tool::new(
            "test_input_required_result_capabilities",
            ask_what_is_possible,
        ),
        Tool::new("test_sampling", sample),
        Tool::new("test_elicitation", elicit),
        Tool::new("test_tool_with_logging", log),
        Tool::new("test_tool_with_progress", progress),
        Tool::new("test_error_handling", fail),
        Tool::new("test_trigger_tool_change", add_tool),
        Tool::new("test_trigger_prompt_change", add_prompt),
    ] {
        plugin.add_tool(tool.description("For the conformance suite."));
    }
    let text = Content::text("This is a simple text response for testing.");
    let embedded = file("Embedded.", "test://embedded-resource", "text/plain");
    let mixed = file("{}", "test://mixed.json", "application/json");
    for (name, content) in [
        ("test_simple_text", vec![text]),
        ("test_image_content", vec![pixel()]),
        (
            "test_audio_content",
            vec![Content::audio(SILENCE, "audio/wav")],
        ),
        ("test_embedded_resource", vec![embedded]),
        (
            "test_multiple_content_types",
            vec!["Three kinds:".into(), pixel(), mixed],
        ),
    ] {
        plugin.add_tool(constant(name, content));
    }
    plugin
        .tool(Tool::new("test_logging_tool", log).description("Logs."))
        .resource(
            Resource::new("test://static-text", static_text)
                .description("Text.")
                .mime_type("text/plain"),
        )
        .resource(
            Resource::new("test://watched-resource", static_text)
                .description("Text to subscribe to."),
        )
        .resource(
            Resource::new("test://static-binary", async || pixel())
                .description("An image.")
                .mime_type("image/png"),
        )
        .resource(Resource::new("test://template/{id}/data", data))
        .prompt(simple_prompt("test_simple_prompt"))
        .prompt(
            Prompt::new("test_prompt_with_arguments", with_arguments)
                .complete("arg1", ["paris", "park", "party"]),
        )
        .prompt(Prompt::new(
            "test_prompt_with_embedded_resource",
            with_resource,
        ))
        .prompt(Prompt::new("test_prompt_with_image", with_image).description("Shows an image."))
        .prompt(
            Prompt::new("test_input_required_result_prompt", asking_prompt)
                .description("Asks first."),
        )
}
