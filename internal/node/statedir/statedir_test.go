package statedir

import (
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// holderEnv makes the test binary act as a daemon. It locks the directory in this variable until its standard input ends.
const holderEnv = "STATEDIR_TEST_HOLD"

func TestMain(m *testing.M) {
	path := os.Getenv(holderEnv)
	if path == "" {
		os.Exit(m.Run())
	}
	release, err := Dir(path).Lock()
	fmt.Println(err)
	if err == nil {
		_, _ = io.Copy(io.Discard, os.Stdin)
		release()
	}
}

func newDir(t *testing.T) Dir {
	t.Helper()
	dir, err := Open(filepath.Join(t.TempDir(), "state"))
	require.NoError(t, err)
	return dir
}

func TestASecondDaemonIsRefusedUntilTheFirstDies(t *testing.T) {
	dir := newDir(t)
	assert.False(t, dir.Claimed())
	first := exec.CommandContext(t.Context(), os.Args[0])
	first.Env = append(os.Environ(), holderEnv+"="+string(dir))
	input, err := first.StdinPipe()
	require.NoError(t, err)
	defer input.Close()
	output, err := first.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, first.Start())
	outcome, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "<nil>\n", outcome)

	_, err = dir.Lock()
	require.ErrorIs(t, err, ErrBusy)
	assert.ErrorContains(t, err, fmt.Sprintf("%s (pid %d)", dir, first.Process.Pid))
	assert.True(t, dir.Claimed())
	assert.False(t, dir.Initialised())

	require.NoError(t, first.Process.Kill())
	require.EqualError(t, first.Wait(), "signal: killed")
	_, running := dir.Daemon()
	assert.False(t, running, "the pid that is left in the file means nothing")
	release, err := dir.Lock()
	require.NoError(t, err)
	release()
}

func TestLoadSaysWhatIsMissing(t *testing.T) {
	dir := newDir(t)
	_, _, err := dir.Load()
	require.ErrorContains(t, err, "run `skegd init` or `skegd join` first")
	require.NoError(t, dir.Seed().Write(Seed{ClusterID: "c"}))
	_, _, err = dir.Load()
	require.ErrorContains(t, err, "node.json is missing")

	require.NoError(t, dir.Node().Write(NodeDocument{Text: "text"}))
	seed, node, err := dir.Load()
	require.NoError(t, err)
	assert.Equal(t, "c", seed.ClusterID)
	assert.Equal(t, "text", node.Text)
}

func TestAFileThatCannotBeReadIsNamedWithTheCause(t *testing.T) {
	dir := newDir(t)
	whole, err := Encode(Seed{ClusterID: "c"})
	require.NoError(t, err)
	causes := map[string]string{
		`{"format":3,"value":[]}`: "it has format 3, and this skegd reads format 2",
		`{"format":1,"value":[]}`: "damaged",
		`{"format":1}`:            "damaged",
		`{}`:                      "damaged",
		"\x00\x00\x00":            "damaged",
	}
	for length := range len(whole) {
		causes[string(whole[:length])] = "truncated"
	}
	require.NoError(t, os.Mkdir(string(dir), 0o700))
	for contents, cause := range causes {
		require.NoError(t, os.WriteFile(dir.Seed().path, []byte(contents), 0o600))
		_, _, err := dir.Load()
		require.ErrorContains(t, err, dir.Seed().path, "%q", contents)
		require.ErrorContains(t, err, cause, "%q", contents)
		require.True(t, dir.Initialised(), "a damaged node must not be taken for an empty directory")
	}
}

func TestADamagedRecordIsReadFromItsSpareAndPutBack(t *testing.T) {
	dir := newDir(t)
	file := dir.Epoch(1).EtcdMembership()
	require.NoError(t, file.Write(EtcdMembership{Attempt: 1}))
	require.NoError(t, file.Write(EtcdMembership{Attempt: 2}))
	for _, damaged := range []string{file.path, file.path + SpareSuffix, file.path} {
		require.NoError(t, os.Truncate(damaged, 9))
		membership, _, err := file.Read()
		require.NoError(t, err)
		assert.Equal(t, 2, membership.Attempt)
		assert.Equal(t, damaged == file.path, len(dir.Repair(dir.Epoch(1))) == 1)
	}

	require.NoError(t, os.Remove(file.path))
	assert.Empty(t, dir.Repair(dir.Epoch(1)), "what was deleted stays so")
	_, found, _ := file.Read()
	assert.False(t, found)
}

func TestAWriteThatFindsNoRoomSaysSoAndKeepsTheLastGoodRecord(t *testing.T) {
	// A limit on file size imitates a disk that fills up in the middle of a write.
	const room = 4 << 20
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &limit))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: room, Max: limit.Max}))
	t.Cleanup(func() { assert.NoError(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &limit)) })

	for _, truncated := range []bool{false, true} {
		dir := newDir(t)
		file := dir.Node()
		require.NoError(t, file.Write(NodeDocument{Text: "good"}))
		if truncated {
			require.NoError(t, os.Truncate(file.path, 9))
		}
		err := file.Write(NodeDocument{Text: strings.Repeat("x", room)})
		require.ErrorIs(t, err, unix.EFBIG)
		assert.ErrorContains(t, err, "writing "+file.path)

		node, _, err := file.Read()
		require.NoError(t, err, "truncated: %v", truncated)
		assert.Equal(t, "good", node.Text)
		files, err := os.ReadDir(string(dir))
		require.NoError(t, err)
		assert.Len(t, files, 1, "half a file must not be left to take up room")
	}
}

func TestOnlyTheOwnerCanReadWhatIsWritten(t *testing.T) {
	dir := newDir(t)
	release, err := dir.Lock()
	require.NoError(t, err)
	defer release()
	require.NoError(t, dir.Epoch(1).EtcdMembership().Write(EtcdMembership{}))
	require.NoError(t, dir.Seed().Write(Seed{}))
	require.NoError(t, os.Chmod(dir.Seed().path, 0o644)) // as a careless restore from a backup leaves it
	require.NoError(t, dir.Seed().Write(Seed{}))

	modes := map[string]fs.FileMode{}
	require.NoError(t, filepath.Walk(string(dir), func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			modes[info.Name()] = info.Mode().Perm()
		}
		return err
	}))
	assert.Equal(t, map[string]fs.FileMode{
		"state": 0o700, "epoch-1": 0o700, "skegd.pid": 0o600, "seed.json": 0o600, "seed.json.spare": 0o600, "seat.json": 0o600, "seat.json.spare": 0o600,
	}, modes)
	assert.Equal(t, []Epoch{dir.Epoch(1)}, dir.Epochs())
}
