"""A chat template is a stranger's code: it is bounded, and what it says of a conversation stays private."""

import tracemalloc

import pytest

import gotp
from gotp_verifier.model.sandbox import Program
from gotp_verifier.support import limits
from gotp_verifier.support.errors import TemplateFault

BIG = "{% set big = 'a' * 4000000 %}"
DOUBLING = "{%% set ns = namespace(x=%s) %%}{%% for _ in range(99) %%}{%% set ns.x = %s %%}{%% endfor %%}{{ ns.x }}"
GREEDY = {
    "loops": "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
    "output": "{% for a in range(99999) %}" + "a" * 9999 + "{% endfor %}",
    "block": BIG + "{% set x %}{% for a in range(99999) %}{{ big }}{% endfor %}{% endset %}",
    "recursion": "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
    "endless recursion": "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    "shared arguments": "{% macro f() %}{{ f(varargs, varargs) }}{% endmacro %}{{ f() }}",
    "plus": DOUBLING % ("'a'", "ns.x + ns.x"),
    "tilde": DOUBLING % ("'a'", "ns.x ~ ns.x"),
    "lists": DOUBLING % ("[]", "[ns.x, ns.x]"),
    "tuples": DOUBLING % ("()", "(ns.x, ns.x)"),
    "maps": DOUBLING % ("{}", "dict(a=ns.x, b=ns.x)"),
    "squares": DOUBLING % ("3", "ns.x * ns.x"),
    "times": "{{ 'a' * 10 ** 10 }}",
    "times a list": "{{ 10 ** 10 * [1] }}",
    "power": "{{ 9 ** 9 ** 9 }}",
    "percent": "{{ '%9999999999d' % 1 }}",
    "star": "{{ '%*d' | format(9999999999, 1) }}",
    "format": "{{ '{:9999999999}'.format(1) }}",
    "format again": BIG + "{{ ('{0}' * 9999).format(big) }}",
    "padding": "{{ 'a'.ljust(9999999999) }}",
    "center": "{{ 'a' | center(9999999999) }}",
    "bytes": "{{ (1).to_bytes(9999999999) }}",
    "replace": BIG + "{{ big.replace('a', big) }}",
    "replace filter": BIG + "{{ big | replace('', big) }}",
    "join": BIG + "{{ big.join(big) }}",
    "join filter": BIG + "{{ range(9999) | join(big) }}",
    "indent": "{{ 'a\nb' | indent(9999999999) }}",
    "json": "{{ [1] | tojson(indent=9999999999) }}",
    "mapped": BIG + "{{ (['a'] * 9999) | map('replace', 'a', big) | list }}",
    "strip": BIG + "{{ big.strip('b' * 4000000 + 'a') }}",
    "search": "{% set some = range(99999) | list %}{{ some | select('in', some) | list | length }}",
    "insides": "{{ ''.__class__.__mro__ }}",
    "random": "{{ [1, 2] | random }}",
    "lacking, in a branch": "{% if true %}{{ [1] | sum }}{% endif %}",
    "lacking function": "{{ lipsum(9999999) }}",
    "address": "{{ [1] | map('string') }}",
    "long": "a" * 2**18,
    "deep": "{{ " + "(" * 9999 + ")" * 9999 + " }}",
    "broken": "{% for %}",
}


@pytest.mark.parametrize("source", GREEDY.values(), ids=GREEDY)
def test_a_greedy_template_is_stopped_before_it_takes_much_memory(source, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEMPLATE_SECONDS", 0.5)
    tracemalloc.start()
    try:
        with pytest.raises(TemplateFault):
            Program(source).run({})
        assert tracemalloc.get_traced_memory()[1] < 3 * limits.MAX_TEMPLATE_TOTAL
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "source",
    [
        "{% for m in messages if m.role != 'x' %}{{ loop.length }}{{ loop.last }}{% else %}-{% endfor %}",
        "{% for m in messages %}{% generation %}{{ m.content }}{% endgeneration %}{% break %}{% endfor %}",
        "{% for k, v in messages[0] | dictsort %}{{ '{}={}'.format(k, v) }} {{ '%s' % k }}{% endfor %}",
        "{% macro f(x, n=2) %}{{ x * n }}{{ caller() }}{% endmacro %}{% call f('a') %}b{% endcall %}",
        "{{ messages | tojson(indent=2) | indent(4) }} {{ ', '.join(messages | map(attribute='role')) }}",
        "{% set a, b = 1, 2 %}{% filter upper %}{{ (a, b) }} {{ none }} {{ nothing }}x{% endfilter %}{{ 7 // 2 }}",
        "{% for x in [[1, [2]], 3] recursive %}{{ loop(x) if x is iterable else x }}{% endfor %}",
        "{{ messages[0] }}",
        "{{ messages[0].get('name', 'none').title() }} {{ messages[-1].content.split() | first | default('') }}",
    ],
)
def test_the_meter_changes_nothing_that_a_template_writes(source):
    from transformers.utils.chat_template_utils import render_jinja_template

    messages = [{"role": "user", "content": "a <é> b"}, {"role": "assistant", "content": "c"}]
    (expected,), _ = render_jinja_template([messages], chat_template=source)
    assert Program(source).run({"messages": messages}) == expected


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{{ raise_exception('No ' + x) }}", "fails"),
    ],
)
def test_a_refusal_gives_the_templates_own_words_and_never_the_conversations(source, told):
    with pytest.raises(gotp.InputError, match=told) as caught:
        Program(source).run({"x": "my PIN"})
    assert "PIN" not in str(caught.value)
