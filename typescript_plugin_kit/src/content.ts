// What handlers return, in MCP's own shapes. Binary data may be bytes as well as base64.

/** A JSON object published as `_meta`. */
export type Meta = Record<string, unknown>;

/** A picture for a client's user interface. */
export interface Icon {
  /** An https: URL, or a data: URI. */
  src: string;
  mimeType?: string;
  /** Each such as "48x48", or "any". */
  sizes?: string[];
  /** The background that it is drawn for. */
  theme?: "light" | "dark";
}

/** Hints that tell a client how to use or show some content or a resource. */
export interface Annotations {
  audience?: ("user" | "assistant")[];
  /** From 0, entirely optional, to 1, required. */
  priority?: number;
  /** An ISO 8601 moment. */
  lastModified?: string;
}

interface Block {
  annotations?: Annotations;
  _meta?: Meta;
}

/** Text. */
export interface TextContent extends Block {
  type: "text";
  text: string;
}

/** An image or a sound. */
export interface MediaContent extends Block {
  type: "image" | "audio";
  /** Bytes, or base64. */
  data: Uint8Array | string;
  /** Common formats are recognised without it. */
  mimeType?: string;
}

/** The body of a file or a resource. A relative `uri` names one of the plugin's own resources. */
export type ResourceContents = { uri: string; mimeType?: string; _meta?: Meta } & (
  | { text: string }
  | { blob: Uint8Array | string }
);

/** A file, embedded in a result. */
export interface EmbeddedResource extends Block {
  type: "resource";
  resource: ResourceContents;
}

/** A link to a resource, which the client may read. */
export interface ResourceLink extends Block {
  type: "resource_link";
  uri: string;
  name?: string;
  title?: string;
  description?: string;
  mimeType?: string;
  /** In bytes. */
  size?: number;
  icons?: Icon[];
}

/** One block of a result. */
export type ContentBlock = TextContent | MediaContent | EmbeddedResource | ResourceLink;

/** A block, or shorthand for one: a string is text, and bytes are an image, a sound or a file. */
export type Content = ContentBlock | string | Uint8Array;

/** A tool's result in full. A handler may instead return just the text, the bytes or the JSON value. */
export interface CallToolResult<Value = unknown> {
  /** What the model reads. Without it, the model reads `structuredContent` as JSON. */
  content?: (ContentBlock | Uint8Array)[];
  structuredContent?: Value;
  /** Makes the call a failure whose message is the text of `content`. */
  isError?: boolean;
  _meta?: Meta;
}

/** A resource's body in full. A handler may instead return just the text, the bytes or a JSON value. */
export interface ReadResourceResult {
  contents: ResourceContents[];
  _meta?: Meta;
}

/** One turn of a prompt. */
export interface PromptMessage {
  role: "user" | "assistant";
  content: Content;
}

/** A prompt's messages. Content that names no role is said by the user. */
export type PromptResult =
  Content | (Content | PromptMessage)[] | { messages: PromptMessage[]; _meta?: Meta };
