// Reduces the config.json of a Llama model to its settings (spec/models.md).

import { bytesOf, times } from './bytes.js';
import { need } from './verdict.js';

const ACTIVATIONS = new Map(Object.entries({
  silu: 'silu', swish: 'silu', gelu: 'gelu_erf',
  gelu_new: 'gelu_tanh', gelu_fast: 'gelu_tanh', gelu_pytorch_tanh: 'gelu_tanh',
}));

// Known to leave the maths alone.
const HARMLESS = [
  '_name_or_path', 'architectures', 'attention_dropout', 'bos_token_id', 'dtype', 'eos_token_id', 'initializer_range',
  'is_llama_config', 'pad_token_id', 'pretraining_tp', 'torch_dtype', 'transformers.js_config', 'transformers_version',
  'use_cache',
];

/** Hands out each member once, so that whatever is left at the end is a setting that nothing understood. */
class Members {
  constructor(...objects) {
    this.left = new Map(objects.flatMap((object) => Object.entries(object)).filter(([, value]) => value !== null));
  }

  take(name, fallback, holds = () => true) {
    const value = this.left.get(name) ?? fallback;
    need(holds(value), `config.json has no usable ${name}`);
    this.left.delete(name);
    return value;
  }

  size(name, most, fallback) {
    return this.take(name, fallback, (n) => Number.isInteger(n) && n >= 1 && n <= most);
  }

  real(name, least = 2 ** -40) {
    return this.take(name, undefined, (x) => typeof x === 'number' && x >= least && x <= 2 ** 40);
  }

  flag(name) {
    return this.take(name, false, (value) => typeof value === 'boolean');
  }

  finish() {
    need(this.left.size === 0, `config.json has unknown settings: ${[...this.left.keys()].join(', ')}`);
  }
}

function readRotary(config, headWidth) {
  const names = ['rope_theta', 'partial_rotary_factor', 'original_max_position_embeddings'];
  const topLevel = Object.fromEntries(names.map((name) => [name, config.take(name, null)]));
  const rope = new Members(topLevel, config.take('rope_scaling', config.take('rope_parameters', {})));
  rope.take('partial_rotary_factor', 1, (factor) => factor === 1);
  need(headWidth % 2 === 0, 'the head width is odd');
  const type = rope.take('rope_type', rope.take('type', 'default'));
  need(['default', 'linear', 'llama3'].includes(type), `this verifier has no rotary type ${type}`);
  const theta = rope.real('rope_theta', 2 ** -10);
  const divisor = type === 'linear' ? rope.real('factor', 2 ** -10) : 1;
  const bandNames = ['factor', 'low_freq_factor', 'high_freq_factor', 'original_max_position_embeddings'];
  const bands = type === 'llama3' ? bandNames.map((name) => rope.real(name)) : [];
  need(bands.length === 0 || bands[1] < bands[2], 'low_freq_factor is not below high_freq_factor');
  rope.take('original_max_position_embeddings');
  rope.finish();
  return { theta, divisors: times(headWidth / 2, () => divisor), bands, magnitude: 1 };
}

export function readSettings(json) {
  const config = new Members(json);
  need(config.take('model_type') === 'llama', 'this verifier runs only the Llama family');
  const width = config.size('hidden_size', 2 ** 14);
  const heads = config.size('num_attention_heads', 2 ** 16);
  const headWidth = config.size('head_dim', 256, Math.floor(width / heads));
  const layers = config.size('num_hidden_layers', 256);
  const rotary = readRotary(config, headWidth);
  const settings = {
    family: 'llama',
    width,
    inner_width: config.size('intermediate_size', 2 ** 16),
    heads,
    kv_heads: config.size('num_key_value_heads', heads, heads),
    head_width: headWidth,
    vocabulary: config.size('vocab_size', 2 ** 19),
    context: Math.min(config.size('max_position_embeddings', Infinity), 2 ** 17),
    epsilon: config.real('rms_norm_eps'),
    activation: ACTIVATIONS.get(config.take('hidden_act', undefined, (name) => ACTIVATIONS.has(name))),
    score_scale: 1 / Math.sqrt(headWidth),
    windows: times(layers, () => 0),
    rotary: times(layers, () => rotary),
    tied: config.flag('tie_word_embeddings'),
    biased: [
      ...(config.flag('attention_bias') ? ['qkv', 'out'] : []),
      ...(config.flag('mlp_bias') ? ['up', 'down'] : []),
    ],
    gated: true, centred: false, parallel: false, head_norms: false, branch_norms: false,
    gain_offset: 0, score_cap: 0, logit_cap: 0, embedding_scale: 1,
  };
  need(heads * headWidth <= 2 ** 16 && heads % settings.kv_heads === 0, 'the numbers of heads do not fit');
  need(!config.flag('rope_interleaved'), 'interleaved rotary pairs are not part of the arithmetic');
  for (const name of HARMLESS) config.take(name);
  config.finish();
  return settings;
}

/** The settings as the model's digest takes them, with each real as its eight bytes. */
export function digestible(settings) {
  const real = (x) => bytesOf(Float64Array.of(x));
  const reals = ['epsilon', 'score_scale', 'gain_offset', 'score_cap', 'logit_cap', 'embedding_scale'];
  return {
    ...settings,
    ...Object.fromEntries(reals.map((name) => [name, real(settings[name])])),
    rotary: settings.rotary.map(({ theta, divisors, bands, magnitude }) => (
      { theta: real(theta), divisors: divisors.map(real), bands: bands.map(real), magnitude: real(magnitude) }
    )),
  };
}
