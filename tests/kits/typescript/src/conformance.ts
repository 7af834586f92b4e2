// The tools, resources and prompts that the official conformance suite calls by name, on the public kit.

import { setTimeout as sleep } from "node:timers/promises";

import { type CallToolResult, Plugin, type Question, type ToolHandler } from "plugbridge-kit";
import { z } from "zod";

export const plugin = new Plugin({ name: "conformance" });

// One red pixel as a PNG, and a WAV file with no samples.
export const PIXEL = Buffer.from(
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC",
  "base64",
);
const SILENCE = Buffer.from("UklGRiQAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQAAAAA=", "base64");

const description = "For the conformance suite.";
let added = 0;

function tool(name: string, handler: ToolHandler) {
  plugin.registerTool(name, { description }, handler);
}

function constant(name: string, result: string | Uint8Array | CallToolResult) {
  plugin.registerTool(name, { description: "Always gives the same." }, () => result);
}

function form(message: string, fields: Record<string, string | object>): Question {
  const entries = Object.entries(fields).map(
    ([name, field]) => [name, typeof field === "string" ? { type: field } : field] as const,
  );
  const required = entries.filter(([, field]) => !("default" in field)).map(([name]) => name);
  const requestedSchema = { type: "object", properties: Object.fromEntries(entries), required };
  return { method: "elicitation/create", params: { message, requestedSchema } };
}

function sampling(text: string): Question {
  const messages = [{ role: "user", content: { type: "text", text } }];
  return { method: "sampling/createMessage", params: { messages, maxTokens: 100 } };
}

function asker(name: string, rounds: Record<string, Question>[], { ending = "Done:", sealed = true } = {}) {
  plugin.registerTool(name, { description: "Asks the client." }, async (_args, { ask }) => {
    const answers = [];
    for (const questions of rounds) answers.push(await ask(questions, { sealed }));
    return `${ending} ${JSON.stringify(answers)}`;
  });
}

function file(uri: string, text: string, mimeType?: string) {
  return { type: "resource", resource: { uri, text, mimeType } } as const;
}

const NAME = form("What is your name?", { name: "string" });
const SURE = form("Sure?", { ok: "boolean" });
const ROOTS = { method: "roots/list" };
const OPTIONS = { type: "string", enum: ["option1", "option2", "option3"] };
const CHOICES = [
  { const: "value1", title: "Value1" },
  { const: "value2", title: "Value2" },
];
const DEFAULTS = form("Check these.", {
  name: { type: "string", default: "John Doe" },
  age: { type: "integer", default: 30 },
  score: { type: "number", default: 95.5 },
  status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" },
  verified: { type: "boolean", default: true },
});
const ENUMS = form("Choose.", {
  untitledSingle: OPTIONS,
  titledSingle: { type: "string", oneOf: CHOICES },
  legacyEnum: { type: "string", enum: ["opt1", "opt2"], enumNames: ["One", "Two"] },
  untitledMulti: { type: "array", items: OPTIONS },
  titledMulti: { type: "array", items: { anyOf: CHOICES } },
});

constant("test_simple_text", "This is a simple text response for testing.");
constant("test_image_content", PIXEL);
constant("test_audio_content", SILENCE);
constant("test_embedded_resource", { content: [file("test://embedded-resource", "Embedded.")] });
constant("test_multiple_content_types", {
  content: [
    { type: "text", text: "Three kinds:" },
    PIXEL,
    file("test://mixed.json", "{}", "application/json"),
  ],
});

asker("test_missing_capability", [{ question: sampling("Anyone there?") }]);
asker("test_streaming_elicitation", [{ user_name: NAME }]);
// The suite also volunteers an answer to this one, with no state.
asker("test_input_required_result_elicitation", [{ user_name: NAME }], { sealed: false });
asker("test_input_required_result_sampling", [
  { capital_question: sampling("What is the capital of France?") },
]);
asker("test_input_required_result_list_roots", [{ client_roots: ROOTS }]);
asker("test_input_required_result_request_state", [{ confirm: SURE }], { ending: "state-ok" });
asker("test_input_required_result_tampered_state", [{ confirm: SURE }]);
asker("test_input_required_result_multi_round", [
  { step1: NAME },
  { step2: form("Which colour?", { color: "string" }) },
]);
asker("test_input_required_result_multiple_inputs", [
  { user_name: NAME, greeting: sampling("Greet me."), client_roots: ROOTS },
]);
asker("test_elicitation_sep1034_defaults", [{ defaults: DEFAULTS }]);
asker("test_elicitation_sep1330_enums", [{ enums: ENUMS }]);

tool("test_input_required_result_capabilities", (_args, { ask, clientCapabilities }) => {
  const possible = Object.entries({ elicitation: NAME, sampling: sampling("Hello?"), roots: ROOTS });
  return ask(Object.fromEntries(possible.filter(([key]) => key in clientCapabilities)));
});

plugin.registerTool(
  "test_sampling",
  { description, inputSchema: z.object({ prompt: z.string() }) },
  async ({ prompt }, { sample }) => `LLM response: ${await sample(prompt, { maxTokens: 100 })}`,
);

plugin.registerTool(
  "test_elicitation",
  { description, inputSchema: z.object({ message: z.string() }) },
  async ({ message }, { ask }) => {
    const answers = await ask({ who: form(message, { username: "string", email: "string" }) });
    return `User response: ${JSON.stringify(answers)}`;
  },
);

const logStages: ToolHandler = async (_args, { log }) => {
  for (const stage of ["execution started", "processing data", "execution completed"]) {
    log(`Tool ${stage}`);
    await sleep(50);
  }
  return "Logged.";
};
tool("test_tool_with_logging", logStages);
plugin.registerTool("test_logging_tool", { description: "Logs." }, logStages);

tool("test_tool_with_progress", async (_args, { progress }) => {
  for (const done of [0, 50, 100]) {
    progress(done, 100);
    await sleep(50);
  }
  return "Finished.";
});

tool("test_error_handling", () => {
  throw new Error("This tool intentionally returns an error for testing");
});

tool("test_trigger_tool_change", () => constant(`added_${added++}`, "New."));
tool("test_trigger_prompt_change", () => simplePrompt(`added_${added++}`));

const staticText = () => "This is the content of the static text resource.";
plugin.registerResource("", "test://watched-resource", { description: "Text to subscribe to." }, staticText);
plugin.registerResource(
  "",
  "test://static-text",
  { description: "Text.", mimeType: "text/plain" },
  staticText,
);
plugin.registerResource(
  "",
  "test://static-binary",
  { description: "An image.", mimeType: "image/png" },
  () => PIXEL,
);
plugin.registerResource("", "test://template/{id}/data", { description: "Data by id." }, (_uri, { id }) => ({
  id,
  templateTest: true,
  data: `Data for ID: ${id}`,
}));

function simplePrompt(name: string) {
  plugin.registerPrompt(
    name,
    { description: "Takes nothing." },
    () => "This is a simple prompt for testing.",
  );
}
simplePrompt("test_simple_prompt");

plugin.registerPrompt(
  "test_prompt_with_arguments",
  {
    description: "Takes two arguments.",
    argsSchema: z.object({ arg1: z.string(), arg2: z.string() }),
    complete: { arg1: ["paris", "park", "party"] },
  },
  ({ arg1, arg2 }) => `Prompt with arguments: arg1='${arg1}', arg2='${arg2}'`,
);

plugin.registerPrompt(
  "test_prompt_with_embedded_resource",
  { description: "Embeds a resource.", argsSchema: z.object({ resourceUri: z.string() }) },
  ({ resourceUri }) => [file(resourceUri, "Embedded."), "Use the resource above."],
);

plugin.registerPrompt("test_prompt_with_image", { description: "Shows an image." }, () => [
  PIXEL,
  "Describe the image above.",
]);

plugin.registerPrompt(
  "test_input_required_result_prompt",
  { description: "Asks first." },
  async (_args, { ask }) => {
    const answers = await ask({ user_context: form("Which context?", { context: "string" }) });
    return `Use ${JSON.stringify(answers)}`;
  },
);
