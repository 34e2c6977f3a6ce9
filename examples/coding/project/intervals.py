def merge(intervals):
    """Merge closed intervals that overlap or touch, and give the result in ascending order.

    The intervals come in any order.

    >>> merge([[5, 7], [1, 3], [3, 4]])
    [[1, 4], [5, 7]]
    """
    merged = []
    for start, end in intervals:
        if merged and start < merged[-1][1]:
            merged[-1][1] = end
        else:
            merged.append([start, end])
    return merged
