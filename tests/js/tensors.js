// Reads a model's safetensors files (spec/models.md).

import { existsSync, readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { fit } from './arithmetic.js';
import { arrayOf, sha256 } from './bytes.js';
import { need } from './verdict.js';

const PREFIX = /^(model|transformer|gpt_neox)\./;
const IGNORED = /\.rotary_emb\.inv_freq$|\.(attn|attention)\.(bias|masked_bias)$/;
const ITEM_SIZES = new Map([['F32', 4], ['F16', 2], ['BF16', 2]]);

function halfValue(bits) {
  const exponent = (bits >> 10) & 31;
  const fraction = bits & 1023;
  const size = exponent === 0 ? fraction : (1024 + fraction) * (1 << (exponent - 1));
  return (bits & 0x8000 ? -size : size) / (1 << 24);
}

// Each 16-bit pattern, widened and fitted. Those that are not finite are refused before they are looked up.
const PATTERNS = new Uint32Array(65536).map((_, bits) => bits);
const TABLES = {
  F16: Float32Array.from(PATTERNS, halfValue).map(fit),
  BF16: new Float32Array(PATTERNS.map((bits) => bits << 16).buffer).map(fit),
};

function widen(type, data) {
  if (type === 'F32') return arrayOf(Float32Array, data).map(fit);
  const table = TABLES[type];
  const row = new Float32Array(data.length / 2);
  for (let i = 0; i < row.length; i++) row[i] = table[data[2 * i] | (data[2 * i + 1] << 8)];
  return row;
}

function isFiniteThroughout(type, data) {
  // A value is not finite when its exponent is all ones, and its top 16 bits hold the exponent.
  const [size, exponent] = [ITEM_SIZES.get(type), type === 'F16' ? 0x7c00 : 0x7f80];
  for (let i = size - 2; i < data.length; i += size) {
    if (((data[i] | (data[i + 1] << 8)) & exponent) === exponent) return false;
  }
  return true;
}

function fileNames(folder) {
  if (existsSync(join(folder, 'model.safetensors'))) return ['model.safetensors'];
  const names = Object.values(JSON.parse(readFileSync(join(folder, 'model.safetensors.index.json'))).weight_map);
  need(names.every((name) => name === basename(name)), "a shard lies outside the model's folder");
  return new Set(names);
}

export class Tensors {
  #unused = new Map();
  #identities = new Map();

  constructor(folder) {
    for (const fileName of fileNames(folder)) {
      const file = readFileSync(join(folder, fileName));
      const start = 8 + Number(file.readBigUInt64LE(0));
      for (const [saved, entry] of Object.entries(JSON.parse(file.subarray(8, start)))) {
        if (saved === '__metadata__' || IGNORED.test(saved)) continue;
        const name = saved.replace(PREFIX, '');
        need(!this.#unused.has(name), `the tensor ${name} is saved twice`);
        const data = file.subarray(start).subarray(...entry.data_offsets);
        this.#unused.set(name, { type: entry.dtype, shape: entry.shape, data });
      }
    }
  }

  /** Returns a function from a row's index to that row, widened and fitted. A vector is row 0. */
  take(name, ...wanted) {
    need(this.#unused.has(name), `the tensor ${name} is missing`);
    const { type, shape, data } = this.#unused.get(name);
    this.#unused.delete(name);
    need(ITEM_SIZES.has(type), `the tensor ${name} has the type ${type}`);
    need(isDeepStrictEqual(shape, wanted), `the tensor ${name} does not have the shape [${wanted}]`);
    const size = ITEM_SIZES.get(type);
    need(data.length === wanted.reduce((a, b) => a * b, size), `the tensor ${name} has the wrong number of bytes`);
    need(isFiniteThroughout(type, data), `the tensor ${name} holds a NaN or an infinity`);
    this.#identities.set(name, [type, shape, sha256(data)]);
    const rowBytes = wanted.at(-1) * size;
    return (i) => widen(type, data.subarray(i * rowBytes, (i + 1) * rowBytes));
  }

  dropCopy(name, original) {
    if (!this.#unused.has(name)) return;
    const { type, shape, data } = this.#unused.get(name);
    need(isDeepStrictEqual([type, shape, sha256(data)], this.#identities.get(original)), `${name} is not ${original}`);
    this.#unused.delete(name);
  }

  /** The tensors as the model's digest takes them. */
  finish() {
    need(this.#unused.size === 0, `tensors are not used: ${[...this.#unused.keys()].join(', ')}`);
    return this.#identities;
  }
}
