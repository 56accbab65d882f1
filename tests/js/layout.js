// Step 19 of spec/verification.md, for a verifier without a tokenizer.

import { check, need } from './verdict.js';

const fits = (holds, message) => check(holds, 'tokens-mismatch', message);

/** Returns each turn's `role`, and the `start` and `end` of its text among the tokens. */
function findTexts({ turns, tokens }, chat, isControl) {
  const standsAt = (marker, at) => marker.every((token, i) => tokens[at + i] === token);
  const opening = [...chat.start, ...chat.roles[turns[0].role].open];
  fits(standsAt(opening, 0), 'the tokens do not begin with the markers of the first turn');
  let next = opening.length;
  return turns.map(({ role }, i) => {
    const start = next;
    if (i === turns.length - 1) return { role, start, end: tokens.length };
    const between = [...chat.roles[role].close, ...chat.roles[turns[i + 1].role].open];
    need(between.some(isControl), "this pack's turns cannot be told apart without a tokenizer");
    let end = start;
    while (end < tokens.length && !standsAt(between, end)) end++;
    fits(end < tokens.length, `the markers after turn ${i} are missing`);
    next = end + between.length;
    return { role, start, end };
  });
}

export function checkLayout(disclosure, reply, model, chat, cue) {
  const { turns, tokens } = disclosure;
  const { vocabulary, context } = model.settings;
  const isControl = (token) => model.controlTokens.has(token);
  fits(turns.reduce((sum, { text }) => sum + Buffer.byteLength(text), 0) <= 2 ** 21, 'the texts are too long');
  fits(tokens.every((token) => token < vocabulary), 'a token is past the vocabulary');
  const texts = findTexts(disclosure, chat, isControl);
  // No text encodes to a control token, so one inside a text is a hidden turn. Step 26 judges the written tokens.
  for (const { start, end } of reply ? texts.slice(0, -1) : texts) {
    fits(!tokens.slice(start, end).some(isControl), 'a text holds a control token');
  }
  const last = texts.at(-1);
  fits(!reply || last.role === 'assistant', "the last turn of a reply is not the assistant's");
  const length = reply ? last.start + reply.decoding.max_tokens : tokens.length;
  fits(length + cue.length <= context, "the input does not fit the model's context");
  return texts;
}
