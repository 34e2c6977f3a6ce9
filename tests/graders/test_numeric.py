from decimal import Decimal
from fractions import Fraction

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hud.environment import Answer
from hud.graders import numeric_match

quick = settings(derandomize=True, database=None, deadline=None, max_examples=200)

WRITINGS = {
    1000: ["1,000", "1 000", "1\u202f000", "1'000", "1_000", "1e3", "1.E+3", "10^3", "10³", "10**3", "१०००"],
    1234567.5: ["$1,234,567.50", "1.234.567,5 €", "12,34,567.5", "1 234 567,5", r"1{,}234{,}567.5"],
    1_500_000: ["1.5 million", "1.500.000", r"1.5 \times 10^{6}", "1.5x10^6", "one point five million"],
    -5: ["-5", "\N{MINUS SIGN}5", "-$5", "$-5", "x=-5.", "minus 5", "negative five", "**-5**", "-€ 5"],
    5: ["5.", "+5", "- 5", "(5)", "5%", "5-7", "5, 600", "5,6,7", "is...5", "type-5", "5 eggs", "5/6/2030"],
    0.5: [".5", "0,5", "0,500", "1/2", "1 / 2", "½", r"\frac{1}{2}", r"\dfrac12", "5e-1", "2^-1", "5·10⁻¹"],
    -1.5: ["-1 1/2", "-1½", r"-1\frac{1}{2}", r"-\frac{3}{2}", r"\frac{-3}{2}", r"\frac{3}{-2}", "-1,5"],
    -0.5: ["-½", "-.5"],
    1: ["1.000", "One.", "The answer is one", "1, 2", "1,2345,6", "1 2345", "1.0.3"],
    500: ["Rs.500", "five hundred", "0x1F4", "One moment: 500"],
    2121: ["two thousand, one hundred and twenty-one"],
    400: ["The CO2 level is 400", "H2O: 400g", "B12 400", "v1.2 has 400", "x_1=400", "CO2 is four hundred"],
    7: ["7kg", "x=7", "$7", "USD7", r"\approx7", "_7_", "答案是7", "7.e0", "0.7 x10^1", "CO2-7"],
    100: ["a hundred"],
    -0.125: ["-(1/8)", r"\boxed{-\left(\frac{1}{8}\right)}", r"\boxed{-{\frac18}}", r"\boxed{{-}0.125}"],
    -650: ["-USD 650", r"\boxed{-\text{Rs. }650}", r"\boxed{-R\$650}"],
    19: [r"It goes in \boxed{...}, so \boxed{19}", r"\boxed{19}, in the form \boxed{\text{answer}}"],
    6.5: ["6 and a half hours", "6 and 1/2", "a 6-and-a-half hour day"],
    6_750_000: ["6 and three quarters million"],
    500_000: ["5 hundred thousand"],
    1 / 3: ["1/3"],
    0.1 + 0.2: ["0.3"],
    10**30 + 1: [str(10**30 + 1)],
}


@pytest.mark.parametrize(("text", "number"), [(t, n) for n, texts in WRITINGS.items() for t in texts])
def test_a_number_is_read_however_it_is_written(text, number):
    assert numeric_match(text, number) == 1


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("1,000", 1),
        ("1/2", 1),
        ("5 million", 5),
        ("3 or 4", 4),
        ("GPT-4", -4),
        ("CO2", 2),
        ("H2O", 2),
        ("B12", 2),
        ("0.33", 1 / 3),
        ("No one knows", 1),
        ("It is one of them", 1),
        ("two thirds", 2),
        ("two and a half", 2),
        ("", 0),
        (None, 0),
        ("nan", 0),
        ("1/0", 1),
        ("0/0", 0),
        ("1e99999999999999999999999", 1),
        ("9^999999999999", 9),
        (str(10**30), 10**30 + 1),
    ],
)
def test_another_number_or_none_is_wrong(text, number):
    assert numeric_match(text, number) == 0


@pytest.mark.parametrize("piece", ["9", "1,", ",000", " 000", ".000", "-", "one ", r"\frac{", "^", "/1"])
def test_an_enormous_answer_is_graded(piece):
    assert numeric_match("7" * (piece[0] in ", ./") + piece * 200_000, 42) == 0


def test_the_tolerance_is_absolute_and_includes_its_edge():
    assert numeric_match("1.1", 1.0, tolerance=0.1) == numeric_match("0.9", 1, tolerance=0.1) == 1
    assert numeric_match("1.1000001", 1.0, tolerance=0.1) == numeric_match("105", 100, tolerance=0.1) == 0


@pytest.mark.parametrize("expected", ["1,000", Decimal(1000), Fraction(1000), numpy.int64(1000)])
def test_the_expected_number_may_be_of_any_kind(expected):
    assert (numeric_match(1000, expected), numeric_match(999, expected)) == (1, 0)


@pytest.mark.parametrize(
    ("expected", "tolerance", "message"),
    [
        (None, 0, "expected must be a number"),
        ("many", 0, "expected must be a finite number"),
        (float("nan"), 0, "expected must be a finite number"),
        (1, -1, "tolerance must not be negative"),
    ],
)
def test_a_comparison_that_nothing_could_pass_raises(expected, tolerance, message):
    with pytest.raises((TypeError, ValueError), match=message):
        numeric_match("1", expected, tolerance)


@quick
@given(st.integers(), st.sampled_from([",", " ", "_", "'", ""]), st.sampled_from(["{}", "So {}.", "({}), 7"]))
def test_an_integer_matches_itself_and_not_its_neighbour(number, gap, sentence):
    text = sentence.format(f"{number:,}".replace(",", gap))
    assert (numeric_match(text, number), numeric_match(text, number + 1)) == (1, 0)


@quick
@given(st.floats(allow_nan=False, allow_infinity=False, allow_subnormal=False))
def test_a_float_matches_as_python_prints_it(number):
    assert numeric_match(f"about {number!r} metres", number) == 1
    assert numeric_match(repr(number), -number) == (number == 0)


@quick
@given(st.decimals(-(10**9), 10**9, places=2))
def test_an_amount_matches_in_english_and_continental_form(amount):
    english = f"{amount:,}"
    assert numeric_match(english, amount) == 1
    assert numeric_match(english.translate(str.maketrans(",.", ".,")), amount) == 1


@quick
@given(st.text() | st.text("0123456789.,/^e-+ x*½²"), st.integers(-9, 9))
def test_any_text_matches_at_most_one_number(text, number):
    assert numeric_match(text, number) + numeric_match(text, number + 1) in (0, 1)


FORMULAS = r"""
    2\sqrt{3} ; \sqrt{2} ; 2\pi ; 2 \pi ; 2π ; 2pi ; √2 ; 2√3 ; \sqrt2 ; sqrt(2) ; 2*sqrt(3) ; \sqrt[2]{5}
    2+\sqrt{3} ; 2 - 3\sqrt{5} ; 2\cdot\pi ; 2/\pi ; \pi/2 ; \frac{\pi}{2} ; \frac{2}{x} ; \frac{\sqrt{x}}{2}
    \frac{4}{2}\pi ; \sqrt{\frac{4}{2}} ; \sqrt{x + 2} ; \ln 2 ; \log_3 2 ; \sin(2) ; 2\ln 3 ; \binom{2}{1}
    e^2 ; e^{2x} ; 2e^x ; 2^n ; 2^{1/3} ; 2i ; 2-3i ; 2+3 ; 2 \times 3 ; 2x + 1 ; x+2 ; 2(x+1) ; 2\,\sqrt{3}
    The side is $2\sqrt{3}$ cm ; \boxed{2\pi} ; (2)^3 ; 2 times 3 ; 2 squared
"""


@pytest.mark.parametrize("text", FORMULAS.strip().replace("\n    ", " ; ").split(" ; "))
def test_a_part_of_a_formula_is_not_the_answers_number(text):
    assert numeric_match(text, 2) == 0
    with pytest.raises(ValueError, match="expected must be a finite number"):
        numeric_match("2", text)


PLAIN = r"""
    2^\circ ; 2^{\circ} ; 2\% ; 2\text{ cm} ; 2 m^2 ; 2 pies ; 2 logs ; 2 sec ; $2/hour ; 2 \pm 0.1
    2x faster ; 2 times a day ; \boxed{2\text{ x-rays}}
    **2** (two) ; It is 2! ; 2+ years ; 2 in all ; \sqrt{x} = 2 ; \frac{a}{b} = 2 ; \pi \approx 2 ; 2^{nd}
"""


@pytest.mark.parametrize("text", PLAIN.strip().replace("\n    ", " ; ").split(" ; "))
def test_a_unit_or_a_formula_nearby_leaves_a_number_alone(text):
    assert numeric_match(text, 2) == 1


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        (r"Add 3 and 4 to get \boxed{7}", [7]),
        (r"Step 3: $\boxed{\frac{14}{2}}$, and not 4", [7]),
        (r"3 + 4 = \boxed{7}, so \boxed{7.0}", [7]),
        (r"I put 3 + 4 in \boxed{}: \fbox{\boxed{7}}", [7]),
        (r"3 + 4 is $\boxed 7$", [7]),
        (r"3 + 4 is \\boxed{7}", [7]),
        (r"\boxed{3} or \boxed{7}", []),
        (r"\boxed{7} or \boxed{3", []),
        (r"\boxed{7} or \boxed{none}", []),
        (r"7, so \boxed{x}", []),
    ],
)
def test_a_box_holds_the_answer_and_boxes_that_disagree_are_wrong(text, matches):
    assert [number for number in (3, 4, 7) if numeric_match(text, number)] == matches


@pytest.mark.parametrize(
    ("box", "value"),
    [
        (r"- \frac{1}{2}", -0.5),
        (r"-\,5", -5),
        ("x = - 5", -5),
        (r"9 \times 2 = 18", 18),
        (r"x = \frac{1}{2} = 0.5", 0.5),
        (r"1.5 \text{ million}", 1_500_000),
        (r"\frac{1{,}000}{4}", 250),
        (r"1\text{,}000", 1000),
        (r"24\text{ cm}^2", 24),
        (r"3:00 \text{ PM}", 3),
        (r"\textbf{(C)}\ 12", 12),
        (r"\$18 \text{ per day}", 18),
        (r"45^\circ", 45),
        (r"\hspace{1mm}\textcolor{red}{-\boldsymbol{42}}", -42),
        (r"\frac{\mathbf{3}}{\mathbf{4}}", 0.75),
        (r"\displaystyle\cfrac 3 4", 0.75),
        ("1~000", 1000),
        ("f(3) = 10", 10),
        ("P(X>2) = 0.25", 0.25),
        (r"\gcd\left(12, 18\right) = 6", 6),
        (r"10\,\frac{\text{m}}{\text{s}^2}", 10),
        (r"\frac{1}{2} \text{ or } 0.5", 0.5),
        (r"\text{Janet makes \$18}", 18),
        ("5 N", 5),
        ("9 x 2 = 18", 18),
        ("2x + y = 18", 18),
        ("x_1 = 4", 4),
        ("|z| = 5", 5),
        ("|-5| = 5", 5),
        (r"5\,\Omega", 5),
        (r"5\,\mu\text{m}", 5),
        ("5eV", 5),
        (r"\frac{10}{3} \approx 3.33", 3.33),
        (r"x = \frac{7}{8} ≈ 0.88\text{ m}", 0.88),
        (r"\frac{7}{8} \approx 0.88", 0.875),
        (r"\text{Week 2} = 18", 18),
        (r"8\text{ L/100 km}", 8),
        (r"12\text{ (for 3 days)}", 12),
        (r"15\text{ km in 2 hours}", 15),
        (r"10\text{ per 100,000}", 10),
        (r"0.25 = 25\%", 25),
        (r"\frac{1}{3} = 33.3\%", 33.3),
        (r"\frac{2}{3} = 0.66", 2 / 3),
        (r"2^{12} = 4096", 4096),
        (r"8\text{-oz cups}", 8),
        (r"2.5 \text{ hours} = 150 \text{ minutes}", 150),
        (r"3 \text{ pens} = \$8", 8),
        (r"\text{Day } 5 = 32", 32),
        (r"p = 25\% = 0.25", 0.25),
    ],
)
def test_a_box_is_read_as_a_formula(box, value):
    assert (numeric_match(rf"\boxed{{{box}}}", value), numeric_match(rf"\boxed{{{box}}}", -value)) == (1, 0)


@pytest.mark.parametrize("text", [r"- \frac{1}{2}", r"It is $- \frac{1}{2}$.", r"\(- 0.5\)", "x = - 0.5"])
def test_a_space_may_follow_the_minus_sign_of_a_formula(text):
    assert numeric_match(text, -0.5) == 1


@pytest.mark.parametrize(
    "box",
    [
        *(r"3 \text{ or } 7", "3, 7", "(3, 7)", r"\pm 3", "x>3", r"x \le 3", "3:45", "3x", "3!"),
        *(
            r"3 \text{ and a half}",
            r"3\text{ fourths}",
            "3 in 7",
            "3a+b",
            "-(3)",
            "-(3 + 4)",
            "10 -(7)",
            "3 - a",
            "3+ab",
            r"3 - \alpha",
            "3 = 7",
            "3.0 = 3.04 = 3.0",
            "9/3 = 7",
            "x = 3^1 = 4",
            "13/2 = 7",
            r"3 = 80\%",
            r"3\text{ ft }7\text{ in}",
            r"5 = 7\%",
        ),
        *("n+3", "x = n - 3", "k/3", "f(3) = 5", "3n", r"\text{at least 3}", r"3 \text{ or more}"),
        *(r"3.\overline{1}", r"3 \text{ hours } 30 \text{ minutes}", r"x = 3 \text{ or } x = 7"),
        *(r"[3,\infty)", r"x \in (-\infty, 3)", r"3\theta", "3θ", "3xy", "3e", "3+", r"\lfloor 3 \rfloor"),
        *("|3|", "2x = 7", "x^2 - 5x + 6 = 3", r"\frac{y}{2} = 7"),
        *(r"\text{None of the 3}", r"\text{half of } 3", r"\text{the square root of 3}", r"\text{twice } 3"),
        *(r"5 \approx 7", r"3 \text{ at most}", r"3 \text{ degrees below zero}"),
    ],
)
def test_a_box_that_holds_more_than_one_number_is_neither(box):
    assert not any(numeric_match(rf"\boxed{{{box}}}", number) for number in (3, 7))


def test_a_number_that_was_parsed_from_a_code_block_is_the_answers():
    answer = Answer(content=1500.0, raw="Step 1: add.\n```json\n1500\n```")
    assert (numeric_match(answer, 1500), numeric_match(answer, 1)) == (1, 0)


def test_gsm8ks_last_line_is_the_answer():
    working = "She sells 16 - 3 - 4 = <<16-3-4=9>>9 eggs.\n#### 1,800"
    assert (numeric_match(working, 1800), numeric_match("1800", working), numeric_match("16", working)) == (
        1,
        1,
        0,
    )


@pytest.mark.parametrize(
    "ending",
    [
        *("#### 18 dollars", "#### 18%", r"#### \$18", "#### $18$", "#### **18**", "**#### 18**", "####\n18"),
        *("#### [18]", r"#### \(18\)", '#### "18"', "#### Answer: [$18].", "#### ≈18", "#### {18 eggs}"),
        *("#### 18</answer>", "#### 18<|im_end|>", "#### The answer is 18."),
        *("#### Final Answer: 18", "#### 18 USD", "#### 18 Pokemon cards\n", "#### <18>"),
        *("#### 18.", "#### 18\nThe answer is: 18", "#### 1. Add\nSo.\n#### 18\n\nAnything else?"),
    ],
)
def test_gsm8ks_mark_is_read_as_models_write_it(ending):
    assert numeric_match(f"She has 16 eggs.\n{ending}", 18) == 1


@pytest.mark.parametrize("answer", ["-**5**", "It is -$**5**.", r"$-\mathbf{5}$", "-**$5**"])
def test_a_sign_outside_emphasis_counts(answer):
    assert (numeric_match(answer, -5), numeric_match(answer, 5)) == (1, 0)


@pytest.mark.parametrize("heading", ["1. Why", "1. why", "12) Why", "1.2 Method", "1. **Why**", "(1) Why"])
def test_a_numbered_heading_is_no_answer(heading):
    assert numeric_match(f"It is 5.\n#### {heading}\n\nBy counting.", 5) == 1


@pytest.mark.parametrize("piece", [r"\boxed{", r"\boxed{1}", r"\sqrt{", r"\boxed ", r"\fbox{\bm{\frac{"])
def test_an_enormous_formula_is_graded(piece):
    assert numeric_match(piece * 50_000 + "1", 42) == 0
