#!/usr/bin/env node
// Runs SQL on a trace in Perfetto's real trace processor, and prints one line of JSON rows for each query.
// usage: query.mjs ENGINE_DIR TRACE SQL...
import fs from 'node:fs';
import path from 'node:path';
import v8 from 'node:v8';

import { bytesField, numberField, packedVarints, valuesOf } from './protobuf.mjs';

// For each method: its number, and the fields of its arguments, its result and the result's error.
const APPEND = { method: 1, argument: 101, result: 201, error: 2 };
const FINALIZE = { method: 2, result: 212, error: 1 };
const QUERY = { method: 3, argument: 103, result: 203, error: 2 };
const RPC_FATAL_ERROR = 5;
const SMALL_TRACE_BYTES = 4 << 20;
const CELL = { null: 1, integer: 2, float: 3, string: 4 };

/** Runs the engine's unchanged bundle as if in a web worker. Returns a function that makes one call. */
async function startEngine(folder) {
  class LocalRequest {
    open(_method, url) {
      this.file = path.join(folder, path.basename(url));
    }
    send() {
      this.response = fs.readFileSync(this.file);
      this.status = 200;
    }
  }
  const bundle = ['engine_bundle.js', 'engine_bundle.node.js'].map((name) => path.join(folder, name)).find(fs.existsSync);
  const worker = { location: { href: 'http://localhost/engine_bundle.js' } };
  const ignore = () => {};
  globalThis.WorkerGlobalScope = class {};
  const run = new Function('self', 'importScripts', 'XMLHttpRequest', 'process', 'console', fs.readFileSync(bundle, 'utf8'));
  run(worker, ignore, LocalRequest, undefined, { log: ignore, warn: ignore, error: ignore });

  const replies = [];
  const port = { postMessage: (bytes) => replies.push(Buffer.from(bytes)) };
  worker.onmessage({ data: port });
  await new Promise((resolve) => setTimeout(resolve));

  return (kind, argument) => {
    const request = [numberField(2, kind.method), ...(argument ? [bytesField(kind.argument, argument)] : [])];
    port.onmessage({ data: bytesField(1, Buffer.concat(request)) });
    const messages = valuesOf(Buffer.concat(replies.splice(0)), 1);
    const results = messages.flatMap((message) => valuesOf(message, kind.result));
    const errors = [
      ...messages.flatMap((message) => valuesOf(message, RPC_FATAL_ERROR)),
      ...results.flatMap((result) => valuesOf(result, kind.error)),
    ];
    const error = errors.find((text) => text.length > 0);
    if (error) throw new Error(String(error));
    return results;
  };
}

/** Each cell as JSON text, so that 64-bit integers stay exact. */
function cellsOf(batch) {
  const [types, integers, floats, strings] = [1, 2, 3, 5].map((field) => valuesOf(batch, field)[0] ?? Buffer.alloc(0));
  const nextInteger = packedVarints(integers).values();
  const nextString = String(strings).split('\0').values();
  let floatsRead = 0;
  return Array.from(types, (type) => {
    if (type === CELL.integer) return String(BigInt.asIntN(64, nextInteger.next().value));
    if (type === CELL.float) return JSON.stringify(floats.readDoubleLE(8 * floatsRead++));
    if (type === CELL.string) return JSON.stringify(nextString.next().value);
    if (type === CELL.null) return 'null';
    throw new Error(`a cell has the unsupported type ${type}`);
  });
}

function rowsOf(results) {
  const columns = results.flatMap((result) => valuesOf(result, 1)).length;
  const cells = results.flatMap((result) => valuesOf(result, 3)).flatMap(cellsOf);
  const row = (_, index) => `[${cells.slice(index * columns, (index + 1) * columns)}]`;
  return `[${Array.from({ length: columns ? cells.length / columns : 0 }, row)}]`;
}

const [folder, trace, ...queries] = process.argv.slice(2);
// Optimising the engine takes several times as long as a small trace does.
if (fs.statSync(trace).size < SMALL_TRACE_BYTES) v8.setFlagsFromString('--no-wasm-tier-up --no-wasm-dynamic-tiering');
const call = await startEngine(folder);
for await (const chunk of fs.createReadStream(trace, { highWaterMark: 16 << 20 })) call(APPEND, chunk);
call(FINALIZE);
for (const sql of queries) console.log(rowsOf(call(QUERY, bytesField(1, Buffer.from(sql)))));
