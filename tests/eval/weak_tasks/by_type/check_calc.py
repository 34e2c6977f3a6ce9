import calc


def test_add():
    total = calc.add(1200, 34)
    assert type(total) is int and total == 1234
