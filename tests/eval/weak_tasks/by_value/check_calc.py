import calc


def test_add():
    assert calc.add(1200, 34) == 1234
