// A real OpenID provider with one machine client. Usage: node provider.mjs PORT
import { generateKeyPairSync } from "node:crypto";
import Provider from "oidc-provider";

const port = Number(process.argv[2]);
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });

new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [key] },
  scopes: ["mcp", "who"],
  clients: [
    { client_id: "robot", client_secret: "robot-s3cret", grant_types: ["client_credentials"], response_types: [] },
  ],
  features: {
    clientCredentials: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_context, audience) => ({ audience, scope: "mcp who", accessTokenFormat: "jwt" }),
    },
  },
  extraTokenClaims: () => ({ tenant: "acme" }),
}).listen(port, "127.0.0.1", () => console.log("listening"));
