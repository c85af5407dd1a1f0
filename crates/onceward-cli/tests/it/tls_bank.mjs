// A bank behind TLS that describes each request, and a proxy that leads only to it.
// Usage: tls_bank.mjs http1|http2|plain. It reads key.pem and cert.pem, and prints both URLs.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import http2 from "node:http2";
import https from "node:https";
import net from "node:net";

// On loopback, but not one of the names that Onceward never sends through a proxy.
const HOST = "127.0.0.2";
const tls = { key: readFileSync("key.pem"), cert: readFileSync("cert.pem") };
let proxyUser = null;

async function describe(request, response) {
  let body = "";
  for await (const chunk of request) body += chunk;
  const seen = {
    version: request.httpVersion,
    target: request.url,
    host: request.headers.host ?? request.headers[":authority"],
    proxyUser: request.headers["proxy-authorization"] ?? proxyUser,
    body,
  };
  response.end(JSON.stringify(seen));
}

async function listen(server) {
  await once(server.listen(0, HOST), "listening");
  return server.address().port;
}

const banks = {
  http1: () => https.createServer(tls, describe),
  http2: () => http2.createSecureServer(tls, describe),
  plain: () => http.createServer(describe),
};
const kind = process.argv[2];
const port = await listen(banks[kind]());

// It answers a plain request in the bank's place.
const proxy = http.createServer(describe).on("connect", (request, client) => {
  proxyUser = request.headers["proxy-authorization"];
  const bank = net.connect(port, HOST, () => {
    client.write("HTTP/1.1 200 OK\r\n\r\n");
    client.pipe(bank).pipe(client);
  });
  client.on("error", () => bank.destroy());
  bank.on("error", () => client.destroy());
});

const scheme = kind === "plain" ? "http" : "https";
console.log(`${scheme}://${HOST}:${port} http://user:password@${HOST}:${await listen(proxy)}`);
