import string
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hud.environment import Answer
from hud.graders import contains, contains_all, contains_any, exact_match, f1_score, normalize
from tests.support.programs import succeed

quick = settings(derandomize=True, database=None, deadline=None, max_examples=200)
words = st.text(string.ascii_lowercase, min_size=4, max_size=8)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("The Paris.", "paris"),
        ("**Paris**\n", "“Paris”"),
        ("an  apple", "Apple!"),
        ("well-known", "well known"),
        ("A.", "(a)"),
        ("$5", "5"),
        ("50%", "50"),
        ("+5", "5"),
        ("5.", "5"),
        ("-$5", "-5"),
        ("- Paris", "Paris"),
        ("\N{MINUS SIGN}5", "-5"),
        ("1,2,3", "1, 2, 3"),
        ("2024-01-02", "2024/01/02"),
        ("x=2+2", "x = 2 + 2"),
        ("C++.", "c++"),
        ("STRASSE", "Straße"),
        ("cafe\N{COMBINING ACUTE ACCENT}", "café"),
        ("東京。", "東京"),
        ("\N{FULLWIDTH DIGIT FIVE}", 5),
        ("", ""),
        ("1,000", "1000"),
        ("$1,234,567.50", "1234567.50"),
        ("U.S.A.", "USA"),
        ("the U.S.A", "USA"),
        ("Ph.D.", "PhD"),
        ("J. K. Rowling", "J.K. Rowling"),
        ("don't", "dont"),
        ("don\N{RIGHT SINGLE QUOTATION MARK}t", "don't"),
        ("_Paris_", "Paris"),
        ("**_New York_**", "__New York__"),
        ("**2*3**", "2 * 3"),
        ("x = **5**", "x=5"),
        ("**A** *5*", "A 5"),
        ("* 1\n* 2", "1, 2"),
        ("- 1\n- 2", "1, 2"),
        ("'vitamin A'", "vitamin A"),
        ("a major river", "major river"),
        ("H₂O", "H2O"),
        *(("a | b", "a|b"), ("A & C", "A, C"), ("~5", "5"), ("*A*", "A")),
        ("> Paris", "Paris"),
        ("x² s⁻¹", "x^2 s^-1"),
        ("```text\nParis\n```", "Paris"),
        ("Paris (in France)!", "Paris, in France"),
        ("(A, C)", "A, C"),
        ("A!", "A)"),
        ("and/or", "and or"),
        ("COVID-19", "covid 19"),
        ("X-ray", "x ray"),
        ("`1/2`.", "(1 / 2)"),
        ("$x^{2}$", "x**2"),
        ("x ≠ 5", "x!=5"),
        ("x-1", "x - 1"),
        ("( 1 + 2 ) * 3", "(1+2)*3"),
        ("[1,100)", "[1, 100)"),
    ],
)
def test_what_differs_only_in_form_matches(one, other):
    assert exact_match(one, other) == exact_match(other, one) == 1


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("-5", "5"),
        ("-$5", "$5"),
        ("-.5", ".5"),
        ("x=-5", "x=5"),
        ("-x", "x"),
        ("", "A"),
        ("the", "A"),
        ("C++", "C"),
        ("C#", "C"),
        ("C#", "C++"),
        ("1.5", "15"),
        ("1.5", "1 5"),
        (".5", "5"),
        ("10²", "102"),
        ("1e-5", "1e5"),
        ("A, C", "C"),
        ("vitamin A", "vitamin"),
        ("Vitamin A deficiency", "vitamin deficiency"),
        ("A flat major", "flat major"),
        ("a.out", "out"),
        *(("a & b", "a | b"), ("~p", "p"), ("!done", "done"), ("&x", "*x"), ("A*", "A")),
        ("~~Paris~~", "Paris"),
        ("101₂", "1012"),
        ("AB-", "AB"),
        ("O-", "O+"),
        ("x<5", "x>5"),
        ("2+2", "2-2"),
        ("✅", "❌"),
        ("...", ""),
        ("कि", "का"),
        ("x != 5", "x = 5"),
        ("1/2", "1-2"),
        ("1/2", "1, 2"),
        ("2*3", "2/3"),
        ("7//2", "7/2"),
        ("7%2", "7 2"),
        ("3:4", "3 4"),
        ("x**2", "x*2"),
        ("x^2", "x 2"),
        ("x-y", "x y"),
        ("2*-3", "2*3"),
        ("-x/2", "x/2"),
        ("-(x+1)", "x+1"),
        ("-sin(x)", "sin(x)"),
        ("(1+2)*3", "1+2*3"),
        ("(1+2)÷3", "1+2÷3"),
        ("1-(2+3)", "1-2+3"),
        ("2(x+1)", "2x+1"),
        ("1/(2x)", "1/2x"),
        ("sqrt(x+1)", "sqrt(x)+1"),
        ("[1,2)", "(1,2]"),
        ("[1,2]", "(1,2)"),
        ("{1,2}", "[1,2]"),
        ("5!", "5"),
        ("(n+1)!", "n+1!"),
        ("f'(x)", "f(x)"),
        ("f''(x)", "f'(x)"),
        ("|x|", "x"),
        ("a&&b", "a||b"),
        ("1,000", "1"),
        ("1,5", "15"),
        ("snake_case", "snakecase"),
    ],
)
def test_what_differs_in_meaning_does_not(one, other):
    assert exact_match(one, other) == exact_match(other, one) == 0


@pytest.mark.parametrize("piece", ["(", "(1+", "()", " *a", " _a", " 'a", "a.", ",000", "!", " ", "|a"])
def test_an_enormous_answer_is_graded(piece):
    assert exact_match("1" + piece * 20_000 + ")" * 20_000, "42") == 0


def test_without_normalizing_only_case_and_outer_space_are_ignored():
    assert exact_match(" Yes\n", "yes", normalize_text=False) == 1
    assert exact_match("yes.", "yes", normalize_text=False) == 0


def test_no_answer_is_not_the_word_none():
    assert contains(None, "no") == contains_any(None, ["no"]) == contains_all(None, []) == 0
    assert exact_match(None, "none") == exact_match(None, "") == f1_score(None, "none") == 0
    assert normalize(None) == ""


def test_a_typed_answer_is_read_as_the_agent_wrote_it():
    answer = Answer(content="Paris", raw="Paris", error="invalid JSON")
    assert (exact_match(answer, "paris"), contains(answer, "invalid")) == (1, 0)


def test_a_flat_is_another_note():
    assert (exact_match("B♭", "B"), exact_match("b♭.", "B♭")) == (0, 1)


def test_substrings():
    assert contains("I don\N{RIGHT SINGLE QUOTATION MARK}t know", "don't") == 1
    assert (contains("It is PARIS.", "Paris"), contains("PARIS", "Paris", case_sensitive=True)) == (1, 0)
    assert (contains_any("red", ["blue", "RED"]), contains_any("red", ["blue"])) == (1, 0)
    assert (contains_all("red blue", ["blue", "RED"]), contains_all("red", ["blue", "red"])) == (1, 0)
    assert (contains_any("red", []), contains_all("red", [])) == (0, 1)


def test_f1_counts_repeated_words():
    assert f1_score("x x y", "x y y") == f1_score("the cat", "cat dog") == 2 / 3
    assert (f1_score("A", "a"), f1_score("", "")) == (1, 0)


def test_a_reference_that_cannot_be_meant_raises_even_with_no_answer():
    with pytest.raises(TypeError, match="each letter of 'abc'"):
        contains_any(None, "abc")
    with pytest.raises(TypeError, match="expected must be text, not None"):
        exact_match("None", None)
    with pytest.raises(TypeError, match="a substring must be text"):
        contains("a", ["a"])


@quick
@given(st.text(st.characters()), st.text())
def test_any_text_gets_a_score_that_ignores_order(one, other):
    assert exact_match(one, one) == contains(f"{one} {other}", one) == 1
    assert exact_match(one, other) == (normalize(one) == normalize(other))
    assert 0 <= f1_score(one, other) == f1_score(other, one) <= 1


@quick
@given(st.text() | st.lists(st.sampled_from([*"ab15.,+-#$<= ", "the ", "an "])).map("".join))
def test_normalizing_twice_changes_nothing(text):
    assert normalize(normalize(text)) == normalize(text)


@quick
@given(st.lists(words, min_size=1), st.sampled_from([" ", ", ", "\n", " the ", "; "]))
def test_case_articles_and_punctuation_never_matter_between_words(parts, separator):
    assert normalize(f'The "{separator.join(parts).upper()}".') == " ".join(parts)


@quick
@given(*[st.decimals(-99, 99, places=2).map(lambda number: f"{number.normalize():f}")] * 2)
def test_different_numbers_never_match(one, other):
    assert exact_match(one, other) == (one == other)


def test_a_star_import_has_the_judge_only_when_its_extra_is_installed():
    script = "from hud.graders import *; print(contains('a', 'a'), 'LLMJudgeGrader' in dir())"
    without = "import sys; sys.modules['httpx2'] = None; "
    assert [succeed(sys.executable, "-c", it + script) for it in ("", without)] == [
        "1.0 True\n",
        "1.0 False\n",
    ]


@pytest.mark.parametrize(
    "answer", [r"\boxed{B}", r" $\boxed{ b }$.", r"\[\boxed{\text{(B)}}\]", r"$\textbf{(B)}$"]
)
def test_an_answer_that_is_wholly_a_box_is_what_it_holds(answer):
    assert exact_match(answer, "B") == exact_match("B", answer) == f1_score(answer, "B") == 1
    assert exact_match(answer, "C") == exact_match(answer, "B", normalize_text=False) == 0


@pytest.mark.parametrize("answer", [r"Not \boxed{B}", r"\boxed{B} or \boxed{C}", r"\boxed{C} \boxed{B}"])
def test_a_box_among_other_text_is_not_taken_out(answer):
    assert exact_match(answer, "B") == 0
