package seal

import (
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// The control socket joins the caller and the seal's first process. The caller sends addresses to connect to. The first process
// answers once when the program has started, and once for each address. An answer is an error's text, or answerOK.
const (
	answerOK   = "\x00"
	maxMessage = 4096
)

// unixConn takes over a descriptor.
func unixConn(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "control")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}

// answer sends a failure, or else success and the socket, which may be nil.
func answer(control *net.UnixConn, socket *os.File, failure error) error {
	text, rights := answerOK, []byte(nil)
	if failure != nil {
		text = failure.Error()
	} else if socket != nil {
		defer socket.Close()
		rights = unix.UnixRights(int(socket.Fd()))
	}
	_, _, err := control.WriteMsgUnix([]byte(text), rights, nil)
	return err
}

// receive returns what answer was given.
func receive(control *net.UnixConn) (*os.File, error) {
	const descriptorSize = 4
	text, rights := make([]byte, maxMessage), make([]byte, unix.CmsgSpace(descriptorSize))
	n, rightsSize, _, _, err := control.ReadMsgUnix(text, rights)
	if err != nil {
		return nil, fmt.Errorf("the seal has ended: %w", err)
	}
	if string(text[:n]) != answerOK {
		return nil, errors.New(string(text[:n]))
	}
	messages, err := unix.ParseSocketControlMessage(rights[:rightsSize])
	if err != nil || len(messages) == 0 {
		return nil, err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fds[0]), "socket"), nil
}
