// A real OIDC provider on loopback. A person's groups are the words of their name: `finance-operator-7`.
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { Provider } from "../../../../scripts/node/browser.mjs";

const LOGIN = `<!doctype html><link rel="icon" href="data:,"><form method="post">
  <input name="login" aria-label="Login"><button>Continue</button></form>`;

export async function startProvider(redirectUri) {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const issuer = `http://127.0.0.1:${server.address().port}`;
  const provider = new Provider(issuer, {
    clients: [{ client_id: "onceward", client_secret: "a secret with+odd:characters", redirect_uris: [redirectUri] }],
    jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
    claims: { openid: ["sub"], email: ["email"], groups: ["groups"] },
    pkce: { required: () => true },
    findAccount: (_, sub) => ({
      accountId: sub,
      claims: () => ({ sub, email: `${sub}@shop.example`, groups: sub.split("-").slice(0, -1) }),
    }),
    // The provider's own pages load a font from another host.
    features: { devInteractions: { enabled: false } },
    renderError: (context, error) => (context.body = JSON.stringify(error)),
  });

  async function interact(request, response) {
    if (request.method === "GET") return response.setHeader("content-type", "text/html").end(LOGIN);
    const accountId = new URLSearchParams(await text(request)).get("login");
    if (!accountId) return provider.interactionFinished(request, response, { error: "access_denied" });
    const grant = new provider.Grant({ accountId, clientId: "onceward" });
    grant.addOIDCScope((await provider.interactionDetails(request, response)).params.scope);
    return provider.interactionFinished(request, response, {
      login: { accountId },
      consent: { grantId: await grant.save() },
    });
  }

  const serve = provider.callback();
  server.on("request", (request, response) =>
    (request.url.startsWith("/interaction/") ? interact : serve)(request, response),
  );
  return { issuer, close: () => server.close().closeAllConnections() };
}
