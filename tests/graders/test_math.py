import asyncio
import json
import signal
import sys
from fractions import Fraction

import pytest

from hud import Environment, LocalRuntime
from hud.eval import rollout
from hud.graders import MathGrader, combine
from hud.protocol.errors import DaemonError
from tests.capabilities.workspaces import descendants
from tests.support.programs import run
from tests.support.waiting import eventually

TOWER = r"9^{9^{9^9}}"


def workers():
    return descendants(lambda argv: any(it.endswith("math/worker.py") for it in argv))


async def verdict(answer, expected, **options):
    score = await MathGrader.grade(1, answer=answer, expected=expected, **options)
    assert score.value == (score.info["reason"] == "equivalent")
    return score.info["reason"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("expected", "forms"),
    [
        (
            r"2\sqrt{3}",
            [r"\sqrt{12}", "2*sqrt(3)", "2√3", r"x = 2\sqrt3", r"2\sqrt{3}\text{ cm}", "3.464102"],
        ),
        (Fraction(3, 2), ["1.5", r"\dfrac32", r"1\frac{1}{2}", "1 1/2", r"3\left(\frac12\right)", r"150\%"]),
        (r"It is $\boxed{(x+1)^2}$.", ["x^2+2x+1", "x**2 + 1 + 2*x", "$(1+x)(x+1)$."]),
        ("12.5", [r"12.5\%", "12.5%", r"12.5\text{ percent}", r"12.5\% \text{ increase}", r"1250\%"]),
        (r"-12.5\%", ["-12.5", r"-\frac18", "-0.125", r"x = -\frac{25}{2}\,\%", "-12.5 percent"]),
        (r"33\frac{1}{3}\%", [r"\frac13", r"\frac{100}{3}\%", r"33\frac13", "0.333333"]),
        (r"\angle ABC", [r"\angle CBA", "ABC"]),
        (1e-07, ["10^{-7}", "0.0000001"]),
        (1000, ["1,000", r"1\,000", r"\$1{,}000", "1000.0"]),
        (0, [r"\sin \pi", r"\sqrt{8} - 2\sqrt{2}", "0.0"]),
        (r"\{1, 2\}", ["2, 1"]),
        (
            18,
            [
                *(r"18 \text{ dollars per day}", r"\text{18 eggs}", "18 dollars", "18 cm^2", "18°"),
                *(r"18\,\mathrm{m}/\mathrm{s}^{2}", r"\textbf{(C)}\ 18", r"18 \text{ sq. ft.}"),
                *(r"18\,\frac{\text{m}}{\text{s}}", r"18\ \text{(units)}", r"18^{\mathrm{th}}\text{ grade}"),
            ],
        ),
        (1_500_000, [r"1.5 \text{ million}", r"\$1.5\text{ million dollars}"]),
        (8_200_000, [r"8.2\text{ million}", r"8.2\times10^{6}", r"x = 8.2 \cdot 10^6"]),
        (r"6.02\times10^{23}", ["602" + "0" * 21, r"60.2\times10^{22}", r"602 \cdot 10^{21}"]),
        (r"\frac{11}{1000}", [r"1.1\times10^{-2}", r"1.1\%"]),
        (3, [r"\frac{3.3}{1.1}", "2.9999999", r"0.1 \cdot 30"]),
        (0.07, [r"7\%", r"\frac{7}{100}", r"7\times10^{-2}"]),
        ("1.5 < 2", [r"2 > \frac32"]),
        (7, ["x + y = 7", "f(3) = 7", "|z| = 7", r"\tan A = 7", "3 + 4 = 7", "y = 2x + 1 = 7", "AB = 7"]),
        (0, [r"\Delta U = 0", "f'(2) = 0", r"\det(A) = 0", r"\sigma^2 = 0", "P(X > 2) = 0"]),
        (4.5, ["£4.50", r"\pounds 4.50", r"\text{£}4.50", r"\text{€4.50}", r"4.50\,€", r"4.5\text{ €}"]),
        (1500, [r"\text{Rs. } 1500", "₹1,500", "x = ¥1500", "1500¢", r"\text{Answer: } 1500"]),
        (78.5, [r"\approx 78.5\text{ cm}^2", r"A = 25\pi \approx 78.5", r"\text{about } 78.5"]),
        ("2i", [r"2\text{i}"]),
        ("(110, 3)", [r"(1.1\times10^{2}, 3)"]),
        ("110, 230", [r"2.3\times10^{2}, 1.1\times10^{2}"]),
        (r"\frac16", [r"0.1\overline{6}"]),
        (r"\varnothing", [r"\emptyset"]),
        (r"(-\infty, 2) \cup [3, \infty)", [r"x<2 \text{ or } x \ge 3"]),
        (r"x<2 \text{ or } x>3", [r"(-\infty, 2) \cup (3, \infty)", "x > 3 or x < 2"]),
        (
            "48",
            ["48cm", r"48^\circ\text{C}", "48°F", r"\$48/\text{day}", r"48\,\mathrm{cm^2}", r"48\text{ cm²}"],
        ),
        (r"\begin{pmatrix} 7 \\ -13 \end{pmatrix}", ["(7, -13)", r"\langle 7, -13\rangle"]),
        ("(-2, 1)", ["-2 < x < 1", r"x \in (-2, 1)", "x = -2, y = 1"]),
        (r"\text{(E)}", [r"\textbf{(E)}\ 12", r"\text{(E) Hyperbola}"]),
        ("[2, 5)", [r"2 \le x < 5"]),
        (r"\text{4:30 p.m.}", [r"4:30 \text{ p.m.}", r"4:30 \text{ PM}"]),
        ("2x + y - 4 = 0", ["2x+y=4", "y = 4 - 2x"]),
        ("3:00", ["3:00", r"3:00\text{ p.m.}"]),
        ("2:15", [r"\frac{2}{15}", "02:15"]),
        (r"5\text{ feet }2\text{ inches}", [r"\text{5 ft 2 in}", r"5\text{ ft}, 2\text{ in}"]),
        ("52_8", ["52_{8}", "52", "(52)_8"]),
        (r"(-\infty, \pi]", [r"\left(-\infty, pi\right]", "(-∞, π]", r"\bigl(-\infty,~\pi\bigr]"]),
        (
            r"\frac{e^2-1}{2}",
            [r"\tfrac12\Big(\mathrm{e}^2-1\Big)", r"{{\rm e}^2-1 \over 2}", "½(e²-1)", r"\frac{exp(2)-1}2"],
        ),
        (r"\frac\pi2", [r"\frac{\pi}{2}", r"\dfrac\pi 2", r"\nicefrac{\pi}{2}", r"\operatorname{arcsin}(1)"]),
        (
            r"\frac{\sqrt3}{2}",
            [r"\sqrt\frac34", r"\cos 30^\circ", r"\cos\frac\pi6", r"\mathbf{\frac{√3}{2}}"],
        ),
        (r"\pi e\sqrt{\pi}", [r"\pi\mathrm{e}\sqrt\pi", r"\pi\mathbf{e}\cdot√π"]),
        (r"\sqrt[3]{2}", [r"2^\frac13", r"\sqrt[3]2", "∛2"]),
        (r"\ln 2", [r"\log_e 2", r"\mathrm{ln}\,2", "ln(2)"]),
        (
            42,
            [
                *(r"\boldsymbol{42}", r"\textcolor{red}{42}", r"{\color{red} 42}", r"\hspace{1mm}\large 42"),
                *(r"\textbf{42 apples}", r"\text{The answer is } 42", "6·7", r"\mathbf{(C)}\ 42"),
                *(r"42\,\mathrm{~kg\cdot m\,s^{-1}}", r"42\,\text{J}\,\text{mol}^{-1}", r"42\,\Omega"),
                *(r"42\,\mu\text{m}", r"42\text{ k}\Omega", r"42\text{ °C}", r"42\degree", r"42\,\text{Å}"),
            ],
        ),
        (r"[2, \infty)", [r"\{x \mid x \ge 2\}", r"\left\{t\in\mathbb R \,\middle|\, t\geqq 2\right\}"]),
        ("(2, 3)", [r"\begin{cases}x=2\\y=3\end{cases}", r"\mathbf{(2,3)}"]),
        (r"\lbrace 1, 2\rbrace", [r"x=1 \lor x=2"]),
        (r"\frac13", [r"0.\bar{3}", r"0.\dot3", "⅓"]),
        (r"-\sqrt[3]{2}", [r"\sqrt[3]{-2}", "(-2)^{1/3}", r"\sqrt[3]{1-3}"]),
        (r"-\sqrt[3]{x-1}", [r"\sqrt[3]{1-x}"]),
        (r"\frac{1}{3\sqrt[3]{x^2}}", [r"\frac13x^{-2/3}"]),
        (r"\sqrt{x^3}", ["x^{3/2}", r"x\sqrt x"]),
        (1200, [r"\text{\$1{,}200}", r"\text{\$}1200", r"US\$1,200.00", "1.2e3", "12E+2"]),
        ("1e-05", ["0.00001", "10^{-5}"]),
        ("9e-24", ["-24+9e"]),
        (
            44,
            [
                r"44\text{ g CO}_2",
                r"44\text{ mol H₂O}",
                r"44\text{ g CO2}",
                r"\operatorname{Var}(X) = 44",
                r"x_{\max} = 44",
            ],
        ),
        ("1:2:3", ["2:4:6", "a:b:c = 1 : 2 : 3", "10:20:30", "1{:}2{:}3"]),
        (r"1:\sqrt3:2", [r"\frac12 : \frac{\sqrt3}{2} : 1"]),
        (r"3 \text{ R } 2", ["3 r 2", r"3 \text{ remainder } 2"]),
        (r"\frac\pi4 + k\pi", [r"x = k\pi + \frac\pi4,\ k\in\mathbb{Z}"]),
        ("6:10:15", ["a:b:c = 6:10:15"]),
        (r"2\text{ red, }3\text{ blue}", [r"3\text{ blue, }2\text{ red}"]),
        (
            r"\frac{1\pm\sqrt5}{2}",
            [r"\frac{1+\sqrt5}{2}, \frac{1-\sqrt5}{2}", r"x = \frac{2 ± \sqrt{20}}{4}"],
        ),
        (r"1 \pm \sqrt5", [r"x = \frac{2 \pm \sqrt{20}}{2}", r"\{1 \pm \sqrt5\}"]),
        (r"(\pm 3, 0)", ["(3, 0), (-3, 0)"]),
        ("a:b:c = 1:2:3", ["b:a:c = 2:1:3", "2:4:6"]),
        ("1:30:20", ["01:30:20"]),
        ("3-4-5", [r"\text{3 - 4 - 5}", "3, 4, 5"]),
        ("3-4", ["3 - 4", r"\text{03-04}"]),
        ("3/4/2020", ["03/04/2020", "3-4-2020"]),
        ("listen", ["Listen", r"\text{listen}."]),
        (r"\text{red and blue}", [r"\text{blue and red}"]),
        ("mgh", ["hgm"]),
        (
            r"25\pi",
            [r"25\pi \text{ cm}^2 \approx 78.5 \text{ cm}^2", r"\text{Area: } 25\pi", r"\text{Area}: 25\pi"],
        ),
        (150, [r"\frac52 \text{ hours} = 150 \text{ minutes}", r"2.5 \text{ hours} = 150 \text{ minutes}"]),
        (r"\frac14", [r"25\%"]),
        (24, [r"24\text{ third graders}", r"24\text{ fifth-grade students}", r"24\text{ half-dollars}"]),
        (r"7\text{ p.m.}", [r"7\text{ PM}", "7:00 pm", "7"]),
        (r"5\text{ N}", ["W = 5", r"5\text{ newtons}"]),
        (r"300\text{ BC}", [r"300\text{ B.C.E.}"]),
        (8, [r"8\text{ L/100 km}", r"8\text{ (for 3 days)}", r"8\text{ km in 2 hours}"]),
        (r"5\text{ km north}", ["5", r"5\text{ km North}"]),
        (1200, ["x = 1,200", r"\text{Total} = \$1,200"]),
        ("1200x + 50", ["y = 1,200x + 50"]),
        ("30, 150", ["x = 30,150"]),
        (0.25, [r"\frac14 = 25\%", r"p = \frac14 = 25\%"]),
        ("abc", ["bca"]),
        ("x = 3, y = 2", ["(3, 2)", "3, 2", "y = 2, x = 3", "(y, x) = (2, 3)", "P = (3, 2)"]),
        ("(2, 3)", ["y = 3, x = 2", "m = 2, b = 3", "(y, x) = (3, 2)"]),
        ("(2, 2, 1)", ["2, 2, 1", "z = 1, x = 2, y = 2"]),
        ("x_1 = 1, x_2 = 2", ["2, 1", "x = 2, x = 1", "(1, 2)"]),
        ("f'(x) = 2x", ["2x", "y' = x + x", r"\frac{dy}{dx} = 2x", r"f^{\prime}(x) = 2x"]),
        (r"\frac{dP}{dt} = kP", [r"\frac{dP}{dt} - Pk = 0"]),
        ("u'v + uv'", ["uv' + vu'"]),
        ("y = 2x + 1", ["f(x) = 1 + 2x"]),
        (r"\sin x + C", [r"\sin x + c"]),
        ("x^2 - 2x + 5 = 0", ["(x-1)^2 = -4", "0.5x^2 + 2.5 = x"]),
        (r"x^2 + \sqrt2 y = 0", [r"\sqrt2 x^2 + 2y = 0"]),
        (r"2 < x \le 5", [r"5 \ge x > 2", r"x > 2 \text{ and } x \le 5", r"x \le 5,\ x > 2"]),
        (r"(-\infty, 2) \cup (3, \infty)", ["x < 2, x > 3"]),
        ("B", ["B)", r"\text{B. } 12", r"\mathbf{B}"]),
    ],
)
async def test_every_form_of_the_right_answer_is_equivalent(expected, forms):
    assert await verdict(" ".join(rf"\boxed{{{form}}}" for form in forms), expected) == "equivalent"


@pytest.mark.long
@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (r"\boxed{3} or \boxed{7}", 7),
        (r"\boxed{7} or \boxed{3}", 7),
        (r"\boxed{3 \text{ or } 7}", 7),
        (r"\boxed{\pm 7}", 7),
        ("It is 3 or 7", 7),
        (r"7 \text{ million}", 7),
        ("7m", 7),
        (r"0.25\%", r"25\%"),
        ("2500", r"25\%"),
        ("DCBA", "ABCD"),
        (r"\angle BAC", r"\angle ABC"),
        (r"7 \text{ or more}", 7),
        (r"7 \text{ and a half}", 7),
        ("7 tenths", 7),
        (r"x<2 \text{ or } y>3", r"(-\infty, 2) \cup (3, \infty)"),
        (r"x = -2 \text{ or } x = 1", "(-2, 1)"),
        ("-2 < x < 1", "-2, 1"),
        (r"\text{(E) or (D)}", r"\text{(E)}"),
        ("52_6", "52_8"),
        ("x^2 < 4", "(-2, 2)"),
        (r"4:30 \text{ a.m.}", r"4:30 \text{ p.m.}"),
        (r"2:15\text{ p.m.}", r"4:30\text{ p.m.}"),
        ("2:15", "4:30"),
        ("2x + y = 5", "2x + y - 4 = 0"),
        ("3x - y = 4", "2x + y = 4"),
        (r"5\text{ feet }2\text{ inches}", r"2\text{ feet }5\text{ inches}"),
        (r"5\text{ feet }2\text{ inches}", 10),
        ("10", r"5\text{ feet }2\text{ inches}"),
        ("2(3)", 5),
        ("3 4", 7),
        ("0", 1e-07),
        (r"\frac{1}{2^{99}}", r"\frac{1}{2^{100}}"),
        ("3.14", r"\pi"),
        (r"8.2\text{ million}", 8_200_001),
        (r"6.02\times10^{23}", 602 * 10**21 + 1),
        (r"1.1\times10^{-9}", r"1.2\times10^{-9}"),
        ("2.99999", 3),
        ("y = 2.9999999", "x = 3"),
        ("0.5 < 1", "1.5 < 2"),
        ("1 = 1", "3 + 4 = 7"),
        ("3x - 8 = 4", 4),
        (r"3 \approx 7", 7),
        (r"\frac{10}{3} \approx 3.4", 3.4),
        (r"5 \text{ degrees below zero}", 5),
        (r"5 \text{ at most}", 5),
        ("3x - 8 = 4", "x = 4"),
        ("x^2 - xy = 0", 0),
        (r"\log_2(x+1) = 1", 1),
        (r"2\text{i}", 2),
        (r"2\text{e}", 2),
        ("1:3:2", "1:2:3"),
        ("0:0:0", "1:2:3"),
        (r"\frac16", "1:2:3"),
        ("1:2:3", r"\frac16"),
        ("1:20:30", "1:30:20"),
        ("9 R 4", "12 R 3"),
        (r"\frac{1\pm\sqrt5}{2}", r"\frac{1+\sqrt5}{2}"),
        (r"\frac{1+\sqrt5}{2}", r"\frac{1\pm\sqrt5}{2}"),
        ("3h 20min", "2h 30min"),
        (r"15^\circ 30'", r"30^\circ 15'"),
        (r"2\text{ blue, }3\text{ red}", r"2\text{ red, }3\text{ blue}"),
        (r"4 \text{ to } 3", r"3 \text{ to } 4"),
        (r"\sqrt[4]{-16}", -2),
        (r"\sqrt{x^2}", "x"),
        (r"x^* \not= 7", 7),
        (r"7\text{ g or }8\text{ g}", 7),
        (r"4\phantom{2}", 42),
        (r"\cos 30^\circ", r"\cos 30"),
        (r"\frac2\pi", r"\frac\pi2"),
        (r"\{x\in\mathbb{Z} \mid x \ge 2\}", r"[2, \infty)"),
        (r"\{2x \mid x \ge 2\}", r"[2, \infty)"),
        (r"18\text{ m}\cdot x", 18),
        (r"\text{B. or C.}", "B"),
        ("b:a:c = 1:2:3", "a:b:c = 1:2:3"),
        ("2:60:40", "1:30:20"),
        ("2:5", "12:30"),
        ("3-5-4", "3-4-5"),
        ("3/4", "3-4"),
        ("3,4", "3-4"),
        ("3/4-5", "3-4-5"),
        ("3/2020/4", "3/4/2020"),
        ("silent", "listen"),
        (r"\text{red or blue}", r"\text{red and blue}"),
        ("VI", "IV"),
        (r"0.25\%", r"\frac14"),
        (r"1\text{ third of a cake}", 1),
        ("E", "e"),
        (r"7\text{ PM}", r"7\text{ AM}"),
        (r"300\text{ BC}", r"300\text{ AD}"),
        (r"30^\circ\text{N}", r"30^\circ\text{S}"),
        (r"4\text{ July}", r"4\text{ June}"),
        (r"5\text{ km north}", r"5\text{ km south}"),
        (r"20\%\text{ decrease}", r"20\%\text{ increase}"),
        (r"15\text{ km in 3 hours}", r"15\text{ km in 2 hours}"),
        (r"5\text{ hundredths}", 5),
        (r"x = 0.1 \text{ or } x = 25\%", 0.25),
        (r"\omega", r"\Omega"),
        (r"5 \mod 9", r"5 \mod 7"),
        ("(3, 2)", "x = 2, y = 3"),
        ("3, 2", "x = 2, y = 3"),
        ("2 < x < 3", "x = 2, y = 3"),
        ("y = 2, x = 3", "(2, 3)"),
        ("(y, x) = (2, 3)", "(x, y) = (2, 3)"),
        ("(2, 1)", "1, 2"),
        ("(0.0000002, 1)", "(0.0000001, 1)"),
        ("2uv", "u'v + uv'"),
        ("y'' = 2y", "y' = 2y"),
        (r"\frac{dP}{dt} = -kP", r"\frac{dP}{dt} = kP"),
        ("1 + r", "(1 + r)^T"),
        ("x^2 + 4 = 0", "x^2 + 1 = 0"),
        ("x = 1", "x^3 - 1 = 0"),
        pytest.param(r"\mathbf{\frac{" * 4000, 7, id="never closed"),
        ("(2, 1)", "(1, 2)"),
        (None, 0),
        pytest.param("7" * 200_000, 7, id="enormous"),
        pytest.param("7\0\ud800", 7, id="not text"),
    ],
)
async def test_a_hedge_or_a_near_miss_is_wrong(answer, expected):
    assert await verdict(answer, expected) in ("different", "unreadable")


@pytest.mark.long
async def test_a_costly_answer_is_a_zero_that_blocks_nothing_and_leaves_nothing():
    grading = asyncio.create_task(verdict(TOWER, 7, timeout_seconds=0.5))
    await eventually(workers)
    assert await grading == "too costly" and not workers()


async def test_cancelling_ends_the_comparison():
    grading = asyncio.create_task(verdict(TOWER, 7, timeout_seconds=600))
    await eventually(workers)
    grading.cancel()
    await asyncio.wait([grading])
    assert not workers()


async def test_a_worker_that_is_killed_from_outside_gives_no_score():
    grading = asyncio.create_task(verdict(TOWER, 7, timeout_seconds=600))
    (await eventually(workers))[0].send_signal(signal.SIGKILL)
    with pytest.raises(DaemonError, match="killed by signal 9"):
        await grading


@pytest.mark.long
@pytest.mark.parametrize("form", ["{}", r"\boxed{{\text{{{}}}}}"])
async def test_an_answer_is_never_run(form, tmp_path):
    code = f"open({json.dumps(str(tmp_path / 'ran'))}, 'w') and 7"
    assert await verdict(form.format(code), 7) != "equivalent"
    assert not (tmp_path / "ran").exists()


@pytest.mark.long
async def test_it_works_in_any_thread_and_imports_nothing_from_the_agents_folder(write, monkeypatch):
    folder = write("sympy.py", "raise SystemExit('planted')").parent
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    assert await asyncio.to_thread(asyncio.run, verdict(r"$\frac{14}{2}$.", 7)) == "equivalent"


@pytest.mark.long
async def test_a_reference_that_cannot_be_parsed_leaves_the_run_ungraded():
    env = Environment("sums")

    @env.template()
    async def ask(expected: str):
        answer = yield "What is 3 + 4?"
        yield await combine(MathGrader.grade(1, answer=answer, expected=expected))

    async def agent(run):
        run.trace.content = r"Add 3 and 4 to get \boxed{7}."

    assert (await rollout(ask("7"), agent, runtime=LocalRuntime(env))).reward == 1
    broken = await rollout(ask(r"\frac{7}{"), agent, runtime=LocalRuntime(env))
    assert broken.reward is None and "can't be read as mathematics" in broken.error.message


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expected": None}, "must be text or a number"),
        ({"expected": float("nan")}, "must be a finite number"),
        ({"expected": r"\boxed{1} \boxed{2}"}, "several boxes"),
        ({"expected": 1, "timeout_seconds": 0}, "must be a positive number"),
        pytest.param({"expected": " "}, "can't be read", marks=pytest.mark.long),
    ],
)
async def test_a_call_that_cannot_be_meant_raises(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        await MathGrader.grade(1, answer=None, **options)


def test_without_the_extra_the_error_names_it():
    script = "import sys; sys.modules['math_verify'] = None\nfrom hud.graders import *\n"
    result = run(sys.executable, "-c", f"{script}print('ok')\nfrom hud.graders import MathGrader")
    assert result.stdout == "ok\n" and "pip install" in result.stderr and "'math-verify>=" in result.stderr
