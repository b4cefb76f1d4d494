//go:build e2e

// Package backup_test backs up and restores PostgreSQL under load, with the real snapshot controller and snapshotter.
package backup_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/backup"
	"github.com/platter-csi/platter/test/e2e/cluster"
	"github.com/platter-csi/platter/test/e2e/postgres"
)

var full = flag.Bool("full", false,
	"take 20 backups instead of 2, kill the controllers at every step of one, and take one without recovery")

var c *cluster.Cluster

func TestMain(m *testing.M) {
	options := cluster.Options{
		Nodes:    []cluster.NodeSpec{{Name: cluster.NodeA1, Zone: cluster.ZoneA}},
		Recovery: true, Plugin: true,
		Values: []string{"storageClasses.balanced.parameters.type=pd-balanced"},
	}
	cluster.Run(options, func(up *cluster.Cluster) int {
		c = up
		// Compute Engine would allow a disk only six backups an hour.
		c.Cloud.SetUnthrottled(true)
		scheme := c.Client.Scheme()
		err := errors.Join(snapshotv1.AddToScheme(scheme), groupv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme))
		status := 1
		if err == nil {
			status = m.Run()
		}
		if err = errors.Join(err, c.CheckRefusals()); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
		return status
	})
}

// platter runs the plugin in a namespace.
func platter(t testing.TB, namespace, commandLine string) string {
	t.Helper()
	out := c.Kubectl(t, slices.Concat([]string{"platter"}, strings.Fields(commandLine),
		[]string{"--namespace", namespace, "--compute-endpoint", c.CloudURL})...)
	t.Logf("$ kubectl platter %s\n%s", commandLine, out)
	return out
}

func busyDatabase(t *testing.T, s *cluster.Scope) *postgres.Workload {
	db := postgres.New(t, s, postgres.Options{Class: "balanced", Checkpoints: true})
	db.Start()
	return db
}

func backupsIn(t testing.TB, namespace string) []backup.Backup {
	t.Helper()
	backups, err := backup.List(t.Context(), c.Client, namespace)
	cluster.Must(t, err)
	return backups
}

// awaitNothingLeft waits until neither the cloud nor the cluster has anything of a namespace's backups.
func awaitNothingLeft(t testing.TB, namespace string) {
	t.Helper()
	cluster.Await(t, "the backups to go", func() error {
		var left []string
		add := func(name, mentions string) {
			if strings.Contains(mentions, `"`+namespace+`"`) {
				left = append(left, name)
			}
		}
		for _, s := range slices.Concat(c.Cloud.Snapshots(), c.Cloud.InstantSnapshots()) {
			add(s.Name, s.Description)
		}
		for _, group := range c.Cloud.InstantSnapshotGroups() {
			add(group.Name, group.Description)
		}
		for _, policy := range c.Cloud.ResourcePolicies() {
			add(policy.Name, policy.Description)
		}
		var contents snapshotv1.VolumeSnapshotContentList
		cluster.Must(t, c.Client.List(t.Context(), &contents))
		for _, content := range contents.Items {
			add(content.Name, `"`+content.Spec.VolumeSnapshotRef.Namespace+`"`)
		}
		return cluster.Unless(len(left)+len(backupsIn(t, namespace)) == 0, "these are left: %v", left)
	})
}
