package e2e

import "testing"

func testTalosctl(t *testing.T, _ cluster) { t.Fatal("not built") }
