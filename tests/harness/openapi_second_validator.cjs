// Has openapi-backend judge recorded requests, as openapi_validator.py has openapi-core do.
// It reads nested brackets, as in a[b][0]=c, which that one cannot. The document must be JSON.
const fs = require("node:fs");
const { OpenAPIBackend } = require("openapi-backend");
const qs = require("qs");

function verdict(api, sent) {
  const [path, search = ""] = sent.target.split("?");
  const headers = Object.fromEntries(sent.headers.map(([name, value]) => [name.toLowerCase(), value]));
  const text = Buffer.from(sent.body, "base64").toString();
  const isForm = headers["content-type"] === "application/x-www-form-urlencoded";
  const body = isForm ? qs.parse(text, { depth: 20 }) : text ? JSON.parse(text) : undefined;
  const request = { method: sent.method, path, query: qs.parse(search, { depth: 20 }), headers, body };
  const read = JSON.stringify([decodeURIComponent(path), request.query, headers, body]);
  const { errors } = api.validateRequest(request);
  return { errors: (errors ?? []).map((each) => `${each.instancePath} ${each.message}`), read };
}

async function main() {
  const definition = JSON.parse(fs.readFileSync(process.argv[2], "utf8"));
  for (const operation of Object.values(definition.paths).flatMap(Object.values)) {
    delete operation.responses;
    // It checks only JSON bodies, so a form's schema is given to it as one.
    const content = operation.requestBody?.content ?? {};
    const form = content["application/x-www-form-urlencoded"];
    if (form) content["application/json"] ??= form;
  }
  // A form holds only text, which is converted as a server would.
  const ajvOpts = { strict: false, coerceTypes: true, logger: false };
  const api = await new OpenAPIBackend({ definition, quick: true, ajvOpts }).init();
  const verdicts = JSON.parse(fs.readFileSync(0, "utf8")).map((sent) => {
    try {
      return verdict(api, sent);
    } catch (error) {
      return { errors: [`the validator failed: ${error}`], read: "" };
    }
  });
  console.log(JSON.stringify(verdicts));
}

main();
