// A Llama model: its identity and its forward pass (spec/models.md).

import { readFileSync } from 'node:fs';
import { join as joinPath } from 'node:path';
import { activate, fit, linear, matrix, norm } from './arithmetic.js';
import { attend, rotary } from './attention.js';
import { join, sha256, times } from './bytes.js';
import { digest } from './cbor.js';
import { digestible, readSettings } from './settings.js';
import { Tensors } from './tensors.js';
import { Tokenizer } from './tokenizer.js';
import { Refusal, unusable } from './verdict.js';

const add = (rows, others) => rows.map((row, t) => row.map((x, i) => fit(x + others[t][i])));
const normEach = (rows, weights) => rows.map((row) => norm(row, weights));

function takeNorm(tensors, { width, epsilon }, name) {
  return { gain: tensors.take(`${name}.weight`, width)(0), epsilon };
}

/** Returns a function that stacks and quantises the part, so that only the part in use takes up memory. */
function takePart(tensors, prefix, heights, width, biased) {
  const entries = Object.entries(heights);
  const rows = entries.flatMap(([name, height]) => {
    const rowAt = tensors.take(`${prefix}${name}.weight`, height, width);
    return times(height, (i) => [rowAt, i]);
  });
  const biasOf = ([name, height]) => tensors.take(`${prefix}${name}.bias`, height)(0);
  const bias = biased ? join(entries.map(biasOf)) : undefined;
  return () => matrix(rows.length, width, (o) => rows[o][0](rows[o][1]), bias);
}

function takeLayer(tensors, settings, index) {
  const { width, inner_width: inner, biased } = settings;
  const queries = settings.heads * settings.head_width;
  const keys = settings.kv_heads * settings.head_width;
  const [attention, mlp] = [`layers.${index}.self_attn.`, `layers.${index}.mlp.`];
  return {
    attentionNorm: takeNorm(tensors, settings, `layers.${index}.input_layernorm`),
    qkv: takePart(tensors, attention, { q_proj: queries, k_proj: keys, v_proj: keys }, width, biased.includes('qkv')),
    out: takePart(tensors, attention, { o_proj: width }, queries, biased.includes('out')),
    mlpNorm: takeNorm(tensors, settings, `layers.${index}.post_attention_layernorm`),
    up: takePart(tensors, mlp, { gate_proj: inner, up_proj: inner }, width, biased.includes('up')),
    down: takePart(tensors, mlp, { down_proj: width }, inner, biased.includes('down')),
  };
}

class Model {
  #embedding;
  #layers;
  #finalNorm;
  #unembedding;

  constructor(folder) {
    const settings = readSettings(JSON.parse(readFileSync(joinPath(folder, 'config.json'))));
    const { vocabulary, width, tied } = settings;
    const tensors = new Tensors(folder);
    this.#embedding = tensors.take('embed_tokens.weight', vocabulary, width);
    this.#layers = times(settings.windows.length, (index) => takeLayer(tensors, settings, index));
    this.#finalNorm = takeNorm(tensors, settings, 'norm');
    this.#unembedding = tied ? this.#embedding : tensors.take('lm_head.weight', vocabulary, width);
    if (tied) tensors.dropCopy('lm_head.weight', 'embed_tokens.weight');

    const tokenizer = readFileSync(joinPath(folder, 'tokenizer.json'));
    this.tokenizer = new Tokenizer(JSON.parse(tokenizer));
    this.settings = settings;
    this.depth = this.#layers.length + 1;
    const identity = { settings: digestible(settings), tensors: tensors.finish(), tokenizer: sha256(tokenizer) };
    this.digest = digest('gotp/model/1', identity);
  }

  /** The residual stream, as rows by layer and then by token. */
  forward(tokens) {
    const { settings } = this;
    const attention = {
      heads: settings.heads,
      kvHeads: settings.kv_heads,
      headWidth: settings.head_width,
      scale: settings.score_scale,
      wide: settings.biased.includes('qkv'),
      anglesAt: rotary(settings.rotary[0]),
    };
    const stream = [tokens.map((token) => this.#embedding(token))];
    for (const { attentionNorm, qkv, out, mlpNorm, up, down } of this.#layers) {
      const x = stream.at(-1);
      const y = add(x, linear(attend(linear(normEach(x, attentionNorm), qkv()), attention), out()));
      const inner = linear(normEach(y, mlpNorm), up()).map((row) => activate(row, settings.activation, true));
      stream.push(add(y, linear(inner, down())));
    }
    return stream;
  }

  /** The logits of rows of the stream's last layer. */
  logits(rows) {
    const { vocabulary, width } = this.settings;
    return linear(normEach(rows, this.#finalNorm), matrix(vocabulary, width, this.#unembedding));
  }
}

export function loadModel(folder) {
  try {
    return new Model(folder);
  } catch (error) {
    // Missing files and broken JSON are faults of the folder too.
    throw error instanceof Refusal ? error : unusable(`the model cannot be read: ${error.message}`);
  }
}
