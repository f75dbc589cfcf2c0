// The reservation participant, as docs/wire-format.md describes one.

import { randomUUID } from "node:crypto";
import path from "node:path";

import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect, headers, nanos } from "@nats-io/transport-node";

import { Stock } from "./stock.js";

const NAME = "reservation";
const PART_BYTES = 200_000;

const env = process.env;
const namespace = env.SAGALAB_NAMESPACE ?? "sagalab";
const supplied = Number(JSON.parse(env.SAGALAB_OPTIONS ?? "{}").stock ?? 1e12);
const stock = new Stock(path.join(env.SAGALAB_DIR ?? ".", `${NAME}.jsonl`), supplied);

const nats = await connect({
  servers: env.SAGALAB_NATS_URL?.split(","),
  token: env.SAGALAB_NATS_TOKEN,
  maxReconnectAttempts: -1,
  reconnectTimeWait: 100,
});
const js = jetstream(nats);

async function ensure(find, make) {
  try {
    await find().catch(make);
  } catch (error) {
    // Another process that is starting may have made it in between.
    await find().catch(() => Promise.reject(error));
  }
}

async function serve(queue) {
  const manager = await jetstreamManager(nats);
  const name = `${namespace}_${queue}_${NAME}`;
  const subjects = [`${namespace}.${queue}.${NAME}`];
  await ensure(
    () => manager.streams.info(name),
    () => manager.streams.add({ name, subjects, retention: "workqueue", discard: "new" }),
  );
  const workers = { durable_name: "workers", ack_policy: "explicit", ack_wait: nanos(3000) };
  await ensure(
    () => manager.consumers.info(name, "workers"),
    () => manager.consumers.add(name, workers),
  );

  const consumer = await js.consumers.get(name, "workers");
  for await (const delivery of await consumer.consume({ expires: 2000 })) {
    const message = parse(delivery);
    if (!message) {
      console.error("a message is dropped: it is no envelope for this namespace");
      delivery.ack();
      continue;
    }
    // The ack comes last: if the reply is lost, the message comes again and gets the same one.
    reply(message, ...stock.decide(message)).then(
      () => delivery.ack(),
      (error) => console.error(`cannot reply to ${message.id}: ${error}`),
    );
  }
}

function parse(delivery) {
  try {
    const message = delivery.json();
    const { id, type, subject, operationid = "", undoes = "", replyto, data } = message;
    const isSound = [id, type, subject, operationid, undoes].every((a) => typeof a === "string");
    const isOurs = !replyto || replyto.startsWith(`${namespace}.`);
    return isSound && data !== null && isOurs ? message : null;
  } catch {
    return null;
  }
}

async function reply(request, type, data) {
  const { id: causationid, subject, operationid, traceparent, tracestate, replyto } = request;
  if (!replyto) return;
  const id = randomUUID();
  const own = { specversion: "1.0", id, source: NAME, type, data };
  const body = JSON.stringify({ ...own, subject, operationid, causationid, traceparent, tracestate });
  const options = { msgID: id, headers: headers() };
  if (traceparent) options.headers.set("traceparent", traceparent);
  const ack = await js.publish(replyto, body, options);
  // The request is then delivered again, and answered under a new id.
  if (!ack.seq) throw new Error("the broker has not stored the reply");
}

function answer(request) {
  try {
    const { question, arguments: given } = request.json();
    if (question === "books") return { answer: stock.books(given.prefix ?? "") };
    return question === "spans" ? { answer: [] } : { error: `${NAME} cannot answer that` };
  } catch (error) {
    return { error: String(error) };
  }
}

async function answerQuestions() {
  const requests = nats.subscribe(`${namespace}.ask.participant.${NAME}`, { queue: "answerers" });
  for await (const request of requests) {
    const body = Buffer.from(JSON.stringify(answer(request)));
    for (let start = 0; start < body.length; start += PART_BYTES) {
      const flag = start + PART_BYTES < body.length ? "+" : ".";
      request.respond(Buffer.concat([Buffer.from(flag), body.subarray(start, start + PART_BYTES)]));
    }
  }
}

await Promise.all([answerQuestions(), serve("inquiries"), serve("commands")]);
