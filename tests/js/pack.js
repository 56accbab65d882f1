// The file of a probe pack (spec/packs.md).

import { arrayOf, sha256, split } from './bytes.js';
import { checkSize, decode } from './cbor.js';
import { packHeader } from './shapes.js';
import { check } from './verdict.js';

const wellFormed = (holds, fault) => check(holds, 'malformed', `the pack is malformed: ${fault}`);

function checkHeader({ version, source, depth, chat, terms, views, manifold }) {
  wellFormed((source !== undefined) === (version === 2), 'it must have a source exactly in version 2');
  wellFormed(new Set(terms.map(({ name }) => name)).size === terms.length, 'two terms share a name');
  wellFormed(views.prompt || views.reply, 'it has no view');
  for (const { layers, pooling, cue } of Object.values(views)) {
    wellFormed(layers.length === terms.length && layers.every((n) => n < depth), 'a view has the wrong layers');
    wellFormed(pooling !== 'mean' || cue.length === 0, 'a view that pools by the mean has a cue');
  }
  const everyRoleOpens = Object.values(chat.roles).every(({ open }) => open.length > 0);
  wellFormed(chat.start.length > 0 || everyRoleOpens, 'a text may have no token before it');
  wellFormed(manifold.layer < depth && manifold.dense <= manifold.sparse, 'the manifold is out of range');
}

export function readPack(file) {
  checkSize(file, 2 ** 28, 'the pack');
  let at = 0;
  const take = (length) => {
    wellFormed(at + length <= file.length, 'it is cut short');
    at += length;
    return file.subarray(at - length, at);
  };
  const int16Rows = (count, width) => split(arrayOf(Int16Array, take(2 * count * width)), width);
  const numbers = (count) => {
    const values = arrayOf(Float32Array, take(4 * count));
    wellFormed(values.every((x) => Math.abs(x) <= 2 ** 40), 'a number is out of range');
    return values;
  };
  const probes = (count, width) => ({ rows: int16Rows(count, width), gain: numbers(count), bias: numbers(count) });

  wellFormed(take(8).toString('latin1') === 'GOTPPACK', 'it has the wrong magic');
  const headerLength = take(4).readUInt32LE();
  check(headerLength <= 2 ** 22, 'too-large', "the pack's header is too large");
  const header = decode(take(headerLength), packHeader, "the pack's header");
  checkHeader(header);

  const { width, depth, terms, manifold } = header;
  const views = [header.views.prompt, header.views.reply].filter(Boolean);
  const features = ({ pooling }) => (pooling === 'both' ? 2 * width : width);
  for (const view of views) view.probes = probes(depth * terms.length, features(view));
  const position = probes(manifold.bounds.length, width);
  const metric = probes(manifold.features, width);
  const landmarks = int16Rows(manifold.landmarks, manifold.features);
  // The unfolded probes play no part in verifying.
  for (const view of views) take(2 * depth * terms.length * features(view));
  wellFormed(at === file.length, 'bytes follow its end');
  return { ...header, position, metric, landmarks, digest: sha256(file) };
}

export function viewFor({ views }, role) {
  return (role === 'assistant' ? views.reply : views.prompt) ?? views.prompt ?? views.reply;
}
