// The digest of a model's chat template (spec/chats.md). The template is never run.

import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { digest } from './cbor.js';
import { unchecked } from './verdict.js';

const FILES = { default: 'chat_template.jinja', tool_use: 'additional_chat_templates/tool_use.jinja' };
const UTF8 = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true });

const isObject = (value) => typeof value === 'object' && value !== null && !Array.isArray(value);

function usable(holds, fault) {
  if (!holds) throw new Error(fault);
}

const readText = (path) => (existsSync(path) ? UTF8.decode(readFileSync(path)) : undefined);

function readObject(folder, name) {
  const value = JSON.parse(readText(join(folder, name)) ?? '{}');
  usable(isObject(value), `${name} is not an object`);
  return value;
}

function sourcesInFiles(folder) {
  return Object.entries(FILES)
    .map(([name, file]) => [name, readText(join(folder, file))?.replaceAll('\r\n', '\n')])
    .filter(([, source]) => source !== undefined);
}

function sourcesInConfig(config) {
  const saved = config.chat_template ?? {};
  if (typeof saved === 'string') return [['default', saved]];
  usable(typeof saved === 'object', 'chat_template is not a text, a list or a map');
  const named = Array.isArray(saved) ? saved.map(({ name, template }) => [name, template]) : Object.entries(saved);
  return named.filter(([name]) => Object.hasOwn(FILES, name));
}

function readNames(folder, config, sources) {
  const older = Object.hasOwn(config, 'added_tokens_decoder') ? {} : readObject(folder, 'special_tokens_map.json');
  const members = { ...config, ...older };
  if (isObject(members.extra_special_tokens)) Object.assign(members, members.extra_special_tokens);
  const words = new Set([...sources.values()].flatMap((source) => source.match(/[\p{L}\p{N}_]+/gu) ?? []));
  const names = Object.entries(members).map(([key, value]) => [key, value?.content ?? value]);
  return new Map(names.filter(([key, value]) => key.endsWith('_token') && typeof value === 'string' && words.has(key)));
}

function readDigest(folder) {
  const config = readObject(folder, 'tokenizer_config.json');
  const inFiles = sourcesInFiles(folder);
  const sources = new Map(inFiles.length > 0 ? inFiles : sourcesInConfig(config));
  if (sources.size === 0) return undefined;
  usable(sources.has('default'), 'it has no default source');
  usable([...sources.values()].every((source) => typeof source === 'string'), 'a source is not a text');
  return digest('gotp/template/2', sources, readNames(folder, config, sources));
}

/** Undefined for a model that has no template. */
export function templateDigest(folder) {
  try {
    return readDigest(folder);
  } catch (error) {
    throw unchecked('model-unavailable', `the model's template is unusable: ${error.message}`);
  }
}
