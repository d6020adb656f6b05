package talos

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"

	"google.golang.org/protobuf/types/known/emptypb"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/app/talos/talospb"
)

func (s *service) Kubeconfig(_ *emptypb.Empty, stream talospb.MachineService_KubeconfigServer) error {
	return s.onOneNode(stream.Context(), func(ctx context.Context) error {
		response, err := s.cluster.Kubeconfig(ctx, &skegv1.KubeconfigRequest{})
		if err != nil {
			return err
		}
		var packed bytes.Buffer
		compressor := gzip.NewWriter(&packed)
		archive, text := tar.NewWriter(compressor), response.GetKubeconfig()
		if err := archive.WriteHeader(&tar.Header{Name: "kubeconfig", Mode: 0o600, Size: int64(len(text))}); err != nil {
			return err
		}
		_, err = archive.Write(text)
		if err := errors.Join(err, archive.Close(), compressor.Close()); err != nil {
			return err
		}
		return stream.Send(&talospb.Data{Bytes: packed.Bytes()})
	})
}
