package e2e

import "testing"

func testSupport(t *testing.T, _ cluster) { t.Fatal("not built") }
