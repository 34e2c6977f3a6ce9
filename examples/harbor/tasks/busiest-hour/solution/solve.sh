#!/bin/bash
cat > /app/busiest.py <<'END'
import statistics, sys
print(statistics.mode(line[:2] for line in sys.stdin))
END
