package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"time"
)

// Since calls visit for each entry from a time on, oldest first. It reports whether the log is whole from then on: no entry has been
// missed, damaged or rotated out.
func (l *Log) Since(from time.Time, visit func(Entry)) (whole bool, _ error) {
	l.mu.Lock()
	newest, missed := l.newest, l.missed
	l.mu.Unlock()
	oldest := max(1, newest-keptFiles+1)
	reachesBack, whole := oldest == 1, missed == 0
	for file := oldest; file <= newest; file++ {
		if info, err := os.Stat(l.path(file)); err == nil && info.ModTime().Before(from.Add(-time.Second)) { // a file's time is coarse
			reachesBack = true
			continue
		}
		data, err := os.ReadFile(l.path(file))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return false, err
		}
		for line := range bytes.Lines(data) {
			var entry Entry
			switch {
			case !bytes.HasSuffix(line, []byte("\n")): // it is being written
			case json.Unmarshal(line, &entry) != nil:
				whole = false
			case entry.Time.Before(from):
				reachesBack = true
			default:
				whole = whole && entry.Missed == 0
				visit(entry)
			}
		}
	}
	return whole && reachesBack, nil
}
