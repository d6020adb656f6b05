package e2e

import "testing"

func testDashboard(t *testing.T, _ cluster) { t.Fatal("not built") }
