# SPDX-License-Identifier: MIT
"""usage: run.py NAME [PATTERN...]: runs test_NAME.py, and ends with the line of totals."""

import sys
import unittest

loader = unittest.TestLoader()
loader.testNamePatterns = [f"*{pattern}*" for pattern in sys.argv[2:]] or None
result = unittest.TextTestRunner(sys.stdout).run(loader.loadTestsFromName(f"test_{sys.argv[1]}"))
# A test with several failed subtests is one failure.
failed = len({getattr(test, "test_case", test).id() for test, _ in result.failures + result.errors})
skipped = len(result.skipped)
print(f"{max(0, result.testsRun - failed - skipped)} passed, {failed} failed, {skipped} skipped")
sys.exit(bool(failed) or not result.testsRun)
