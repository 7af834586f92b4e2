// One call from the console, followed to its end through its progress, its questions and its task.

import { Lost } from "./api.js";
import { arrange, h, patch } from "./dom.js";
import { duration, messageOf, number } from "./format.js";
import { textOf, toNumber } from "./json.js";
import { call, callTool, Failed } from "./mcp.js";
import { ignoreSecondClick } from "./once.js";
import { badge, button, tail } from "./parts.js";
import { questioner } from "./questions.js";
import { errorOf, resultParts } from "./result.js";

/** @import {Request} from "./mcp.js" */

const GET_TASK = { name: "plugbridge__get_task" };
const CANCEL_TASK = { name: "plugbridge__cancel_task" };
// Each wait is a call in the history, so they are long; and shorter than a proxy's usual minute.
const TASK_WAIT_SECONDS = 30;
const RETRY_MS = 1000;
// A browser opens six connections to a host, and polling and cancelling need theirs.
const MAX_RUNNING = 4;
// Only the end of a stream is shown while it runs. The result has all of it.
const MAX_STREAM_CHARACTERS = 50_000;

let running = 0;

/** @param {(result: any) => void} onEnd Is given the result, if there is one. */
export function runner(onEnd) {
  const status = h("span", { class: "line", role: "status" });
  const progress = h("div");
  const streamed = h("pre");
  const stream = tail("Stream", streamed);
  const question = h("div", { tabindex: -1 });
  const outcome = h("div", { class: "stack" });
  const element = h(
    "section",
    { class: "card stack", "aria-label": "Result", hidden: true },
    h("div", { class: "line" }, h("h3", {}, "Result"), status),
    [progress, stream, question, outcome],
  );
  const cancel = button("Cancel", () => controller?.abort());
  cancel.addEventListener("click", ignoreSecondClick, { capture: true });
  cancel.hidden = true;
  /** @type {AbortController | undefined} */
  let controller;
  let text = "";
  let ask = questioner(question);

  /** @param {string} more */
  function write(more) {
    text = (text + more).slice(-MAX_STREAM_CHARACTERS);
    stream.hidden = false;
    patch(streamed, text);
  }

  /** @param {string} line */
  function writeLine(line) {
    if (text && !text.endsWith("\n")) write("\n");
    write(`${line}\n`);
  }

  /** @param {string} method @param {any} params */
  function notified(method, params) {
    const chunk = params._meta?.["plugbridge/chunk"];
    if (method === "notifications/message") writeLine(`[${params.level}] ${textOf(params.data)}`);
    else if (typeof chunk === "string") write(chunk);
    else if (chunk !== undefined) writeLine(textOf(chunk));
    else if (method === "notifications/progress") patch(progress, progressParts(params));
  }

  /** A call with all its rounds. @param {Request} request @param {AbortSignal} signal */
  async function converse(request, signal) {
    let resumed = {};
    for (;;) {
      const result = await call(
        { ...request, params: { ...request.params, ...resumed } },
        { signal, notified },
      );
      if (result.resultType !== "input_required") return result;
      patch(status, badge("Waiting for your answer", "warn"));
      const inputResponses = await ask(result.inputRequests ?? {}, signal);
      patch(status, badge("Running"));
      resumed = { inputResponses, requestState: result.requestState };
    }
  }

  /** A task outlasts a connection, so a lost one is tried again. @param {string} id @param {AbortSignal} signal */
  async function follow(id, signal) {
    const params = { ...GET_TASK, arguments: { task_id: id, wait_seconds: TASK_WAIT_SECONDS } };
    for (;;) {
      patch(status, badge("Running in the background"));
      try {
        const result = await converse({ method: "tools/call", params }, signal);
        if (!taskOf(result)) return result;
      } catch (error) {
        if (signal.aborted) return await stop(id);
        if (!(error instanceof Lost)) throw error;
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
  }

  /** @param {Request} request @param {AbortSignal} signal */
  async function perform(request, signal) {
    const began = performance.now();
    let task;
    try {
      let result = await converse(request, signal).catch(asResult);
      task = taskOf(result);
      if (task) result = await follow(task, signal);
      const took = h("span", { class: "muted small" }, duration(performance.now() - began));
      patch(status, verdict(result), took);
      arrange(outcome, resultParts(result));
      // A stream with no result of its own is the result.
      if (result.content?.[0]?.text === text) stream.hidden = true;
      return result;
    } catch (error) {
      if (signal.aborted && !task) {
        patch(status, badge("Cancelled", "warn"));
        return undefined;
      }
      const doubt = error instanceof Lost ? " The call may have run." : "";
      patch(status, badge("Failed", "bad"));
      arrange(outcome, h("p", { class: "notice bad" }, messageOf(error) + doubt));
      return undefined;
    }
  }

  /** @param {Request} request */
  function start(request) {
    if (running >= MAX_RUNNING)
      throw new Error(`${MAX_RUNNING} calls are running from this page. End one first.`);
    running += 1;
    controller = new AbortController();
    ask = questioner(question);
    text = "";
    cancel.hidden = false;
    stream.hidden = true;
    element.hidden = false;
    arrange(outcome);
    patch(status, badge("Running"));
    element.scrollIntoView({ block: "nearest" });
    perform(request, controller.signal).then((result) => {
      running -= 1;
      controller = undefined;
      arrange(progress);
      onEnd(result);
      cancel.hidden = true;
    });
  }

  return { element, cancel, start, isBusy: () => controller !== undefined };
}

/** Only the bridge can set these keys, so a tool's own result is never taken for a task. @param {any} result */
function taskOf(result) {
  return result.resultType === "task" ? result.taskId : result._meta?.["plugbridge/task"];
}

/** A resource or a prompt that fails is shown as a tool that does. @param {unknown} thrown */
function asResult(thrown) {
  if (thrown instanceof Failed) return { error: thrown.error };
  throw thrown;
}

/** Cancels a task, and gives how it ended: it may have finished first. @param {string} id */
async function stop(id) {
  const cancelled = await callTool(CANCEL_TASK, { arguments: { task_id: id } });
  return cancelled.isError ? cancelled : callTool(GET_TASK, { arguments: { task_id: id } });
}

/** @param {any} result */
function verdict(result) {
  if (!result.isError && !result.error) return badge("Succeeded", "good");
  const { code } = errorOf(result);
  if (code === "cancelled") return badge("Cancelled", "warn");
  return code === "approval_required" ? badge("Needs approval", "warn") : badge("Failed", "bad");
}

/** @param {{progress: unknown, total?: unknown, message?: string}} params */
function progressParts({ progress, total, message }) {
  const value = toNumber(progress);
  const max = toNumber(total);
  // A heartbeat adds a millionth, which is no count.
  const isCounted = max > 0 || value >= 0.01;
  const outOf = max > 0 ? ` of ${number(max, 2)}` : "";
  return [
    h("progress", { "aria-label": "Progress", ...(max ? { value, max } : {}) }),
    h("p", { class: "muted small" }, isCounted && `${number(value, 2)}${outOf} `, message),
  ];
}
