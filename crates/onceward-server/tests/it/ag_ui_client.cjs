// Pauses and resumes a charge with the real AG-UI client, and prints what the client then holds.
const [modules, url, token] = process.argv.slice(2);
const { HttpAgent } = require(`${modules}/@ag-ui/client`);

const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));

async function main() {
  const agent = new HttpAgent({ url, threadId: "chat-1", headers: { Authorization: `Bearer ${token}` } });
  agent.addMessage({ id: "user-1", role: "user", content: "tip 1043 500" });
  await agent.runAgent();
  const interrupts = agent.pendingInterrupts;

  const answer = (payload) => ({ resume: [{ interruptId: interrupts[0].id, status: "resolved", payload }] });
  const refused = await agent.runAgent(answer({ approved: "no" })).catch((error) => error.status);
  await agent.runAgent(answer({ approved: true }));
  await agent.runAgent(answer({ approved: true }));
  const messages = structuredClone(agent.messages);

  // A client whose connection broke in the middle of the last reply.
  agent.setMessages([...messages.slice(0, -1), { ...messages.at(-1), content: "Do" }]);
  await agent.runAgent();
  const mended = agent.messages.map((message) => message.content ?? "");
  console.log(JSON.stringify({ interrupts, refused, messages, mended, pending: agent.pendingInterrupts, warnings }));
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
