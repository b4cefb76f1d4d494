//go:build e2e

package cluster

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing/fstest"
)

// WorkloadImage has this machine's shell and tools.
const WorkloadImage = "localhost/workload:e2e"

const searchPath = "/platter/hooks:/platter/programs:/platter/sidecars:/platter/workloads:/usr/sbin:/usr/bin"

// PostgreSQL does not run as root, nor as a user without a name.
const (
	users  = "root:x:0:0::/:/bin/sh\npostgres:x:999:999::/tmp:/bin/sh\n"
	groups = "root:x:0:\npostgres:x:999:\n"
)

// entrypoints has a program for each image localhost/NAME:e2e. The images hold
// next to nothing: every container gets the programs through read-only mounts,
// so a node has no hundreds of megabytes to import and all share the page cache.
var entrypoints = map[string][]string{
	"pause":       {"/busybox", "sleep", "2147483647"},
	"workload":    {"sh"},
	"platter":     {"platter-controller"},
	"provisioner": {"csi-provisioner"},
	"attacher":    {"attacher"},
	"resizer":     {"csi-resizer"},
	"snapshotter": {"csi-snapshotter"},
}

func imageName(name string) string { return "localhost/" + name + ":e2e" }

// writeImages writes every image into one archive, in the format of docker save.
func writeImages(path string) error {
	layer, err := rootFilesystem()
	if err != nil {
		return err
	}
	files := fstest.MapFS{"layer.tar": {Data: layer}}
	var manifest []any
	for name, entrypoint := range entrypoints {
		config, err := json.Marshal(map[string]any{
			"architecture": runtime.GOARCH,
			"os":           "linux",
			"config":       map[string]any{"Entrypoint": entrypoint, "Env": []string{"PATH=" + searchPath}},
			"rootfs":       map[string]any{"type": "layers", "diff_ids": []string{fmt.Sprintf("sha256:%x", sha256.Sum256(layer))}},
		})
		if err != nil {
			return err
		}
		files[name+".json"] = &fstest.MapFile{Data: config}
		manifest = append(manifest, map[string]any{"Config": name + ".json", "RepoTags": []string{imageName(name)}, "Layers": []string{"layer.tar"}})
	}
	encoded, err := json.Marshal(manifest)
	if err != nil {
		return err
	}
	files["manifest.json"] = &fstest.MapFile{Data: encoded}
	images, err := archive(files)
	if err != nil {
		return err
	}
	return os.WriteFile(path, images, 0o600)
}

func rootFilesystem() ([]byte, error) {
	files := fstest.MapFS{
		"tmp":        {Mode: fs.ModeDir | fs.ModeSticky | 0o777},
		"etc":        {Mode: fs.ModeDir | 0o755},
		"etc/passwd": {Mode: 0o644, Data: []byte(users)},
		"etc/group":  {Mode: 0o644, Data: []byte(groups)},
	}
	for _, name := range []string{"bin", "sbin", "lib", "lib64"} {
		files[name] = &fstest.MapFile{Mode: fs.ModeSymlink | 0o777, Data: []byte("usr/" + name)}
	}
	// The pause container gets no mounts, so it needs a static program of its own.
	for name, source := range map[string]string{"busybox": "/bin/busybox", "etc/mke2fs.conf": "/etc/mke2fs.conf"} {
		data, err := os.ReadFile(source)
		if err != nil {
			return nil, fmt.Errorf("%w; test/e2e/run installs the packages that the cluster needs", err)
		}
		files[name] = &fstest.MapFile{Mode: 0o755, Data: data}
	}
	return archive(files)
}

func archive(files fs.FS) ([]byte, error) {
	var buffer bytes.Buffer
	w := tar.NewWriter(&buffer)
	err := errors.Join(w.AddFS(files), w.Close())
	return buffer.Bytes(), err
}

// baseSpec returns what containerd starts every container from: its default,
// with the programs mounted and the metadata server redirected to the emulator.
func (n *Node) baseSpec(ctx context.Context) ([]byte, error) {
	text, err := output(ctx, "ctr", "oci", "spec")
	if err != nil {
		return nil, err
	}
	var spec map[string]any
	if err := json.Unmarshal([]byte(text), &spec); err != nil {
		return nil, err
	}
	process := spec["process"].(map[string]any)
	process["env"] = []string{"GCE_METADATA_HOST=" + n.metadataHost}
	delete(process, "rlimits")
	p := n.c.paths
	for _, m := range []struct{ destination, source, access string }{
		{"/usr", "/usr", "ro"},
		{"/platter/hooks", n.HookDir(), "ro"},
		{"/platter/programs", p.programs(), "ro"},
		{"/platter/sidecars", p.Sidecars, "ro"},
		{"/platter/workloads", filepath.Join(p.Repository, "test", "e2e", "postgres", "bin"), "ro"},
		{"/platter/shared", p.shared(), "rw"},
	} {
		mount := map[string]any{
			"destination": m.destination, "source": m.source, "type": "bind", "options": []string{"bind", m.access},
		}
		spec["mounts"] = append(spec["mounts"].([]any), mount)
	}
	return json.Marshal(spec)
}
