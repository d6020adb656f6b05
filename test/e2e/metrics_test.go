package e2e

import "testing"

func testMetrics(t *testing.T, _ cluster) { t.Fatal("not built") }
