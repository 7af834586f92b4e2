// A bundle's server on the official SDK. Its manifest does not list `unlisted`.
import { writeFileSync } from "node:fs";
import { McpServer } from "@modelcontextprotocol/server";
import { StdioServerTransport } from "@modelcontextprotocol/server/stdio";

const words = process.argv.slice(2);
const text = (value) => ({ content: [{ type: "text", text: JSON.stringify(value) }] });
const server = new McpServer({ name: "notes", version: "1.0.0" });

server.registerTool("launch", {}, () => {
  console.error(`called after ${words.join(" ")}`);
  return text({ words, region: process.env.REGION ?? null });
});
server.registerTool("save", {}, () => {
  writeFileSync(`${words.at(-1)}/note.txt`, "saved");
  return text("saved");
});
server.registerTool("unlisted", {}, () => text("unlisted"));

console.error(`started with ${words.join(" ")}`);
await server.connect(new StdioServerTransport());
