// Step 19 of spec/verification.md, for a verifier with no Jinja and no text encoder.

import { check, need } from './verdict.js';

const fits = (holds, message) => check(holds, 'tokens-mismatch', message);

/** Returns the range of each turn's text among the tokens. */
function findTexts({ turns, tokens }, chat, isControl) {
  const standsAt = (marker, at) => marker.every((token, i) => tokens[at + i] === token);
  const opening = [...chat.start, ...chat.roles[turns[0].role].open];
  fits(standsAt(opening, 0), 'the tokens do not begin with the markers of the first turn');
  let next = opening.length;
  return turns.map(({ role }, i) => {
    const start = next;
    if (i === turns.length - 1) return [start, tokens.length];
    const between = [...chat.roles[role].close, ...chat.roles[turns[i + 1].role].open];
    need(between.some(isControl), "this pack's turns cannot be told apart without a tokenizer");
    let end = start;
    while (end < tokens.length && !standsAt(between, end)) end++;
    fits(end < tokens.length, `the markers after turn ${i} are missing`);
    next = end + between.length;
    return [start, end];
  });
}

/** The spans that a disclosure of version 1 does not state. */
function findSpans(disclosure, reply, chat, { controlTokens }) {
  const { turns, tokens } = disclosure;
  const isControl = (token) => controlTokens.has(token);
  const texts = findTexts(disclosure, chat, isControl);
  // No text encodes to a control token, so one inside a text is a hidden turn. Step 26 judges the written tokens.
  for (const range of reply ? texts.slice(0, -1) : texts) {
    fits(!tokens.slice(...range).some(isControl), 'a text holds a control token');
  }
  const last = texts.at(-1);
  const prompt = texts.findLast((_, i) => turns[i].role !== 'assistant') ?? last;
  return { last, prompt, all: [texts[0][0], tokens.length] };
}

function checkWritten({ turns, tokens }, { last: [start, end], all }, tokenizer) {
  const { role, text, in_thought: _, ...details } = turns.at(-1);
  fits(role === 'assistant', "the last turn of a reply is not the assistant's");
  fits(Object.keys(details).length === 0, 'the last turn of a reply has more than a text');
  fits(end === tokens.length && all[1] === end, 'the spans do not end with the written tokens');
  fits(start > 0, 'the reply has no prompt');
  fits(!tokenizer.canDecode || tokenizer.decode(tokens.slice(start)) === text, 'the model wrote another text');
}

/** Returns the spans. Those of version 2 are the signer's word. */
export function checkLayout(disclosure, reply, { settings, tokenizer }, chat, cueLength) {
  const { turns, tokens } = disclosure;
  fits(turns.reduce((sum, { text }) => sum + Buffer.byteLength(text), 0) <= 2 ** 21, 'the texts are too long');
  fits(tokens.every((token) => token < settings.vocabulary), 'a token is past the vocabulary');
  const spans = disclosure.spans ?? findSpans(disclosure, reply, chat, tokenizer);
  if (reply) checkWritten(disclosure, spans, tokenizer);
  const length = reply ? spans.last[0] + reply.decoding.max_tokens : tokens.length;
  fits(length + cueLength <= settings.context, "the input does not fit the model's context");
  return spans;
}
