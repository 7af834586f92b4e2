// Drives a bridge with the official TypeScript client, and prints what it saw, one JSON object a line.
// Usage: node client.mjs ERA (URL | COMMAND...)
import { createInterface } from "node:readline";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [era, command, ...args] = process.argv.slice(2);
const mode = era === "2026-07-28" ? { pin: era } : "legacy";
const elicitation = process.env.OPENS_URLS ? { url: {} } : {};
const client = new Client({ name: "tests", version: "1" }, { versionNegotiation: { mode }, capabilities: { elicitation } });
// It agrees to everything, and fills in every form as Ada.
client.setRequestHandler("elicitation/create", ({ params }) => {
  if (params.mode !== "url") return { action: "accept", content: { name: "Ada", age: 36 } };
  report({ opened: params.url });
  return { action: "accept" };
});
await client.connect(
  command.startsWith("http")
    ? new StreamableHTTPClientTransport(new URL(command))
    : new StdioClientTransport({ command, args }),
);
// The client checks results against the schemas that it has listed.
await client.listTools();

const report = (fields) => console.log(JSON.stringify(fields));
client.onerror = (error) => report({ onerror: error.message });
const aborts = new Map();
report({ id: 0, result: client.getNegotiatedProtocolVersion() });

for await (const line of createInterface({ input: process.stdin })) {
  const { id, name, arguments: values, cancel } = JSON.parse(line);
  if (cancel) {
    aborts.get(cancel).abort();
    continue;
  }
  aborts.set(id, new AbortController());
  const options = { signal: aborts.get(id).signal, onprogress: (progress) => report({ progress }) };
  client.callTool({ name, arguments: values }, options).then(
    (result) => report({ id, result }),
    (error) => report({ id, thrown: error.message }),
  );
}
await client.close();
