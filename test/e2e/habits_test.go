package e2e

import "testing"

func testHabits(t *testing.T, _ cluster) { t.Fatal("not built") }
