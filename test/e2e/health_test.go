package e2e

import "testing"

func testExplanations(t *testing.T, _ cluster) { t.Fatal("not built") }
