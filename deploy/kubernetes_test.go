package deploy_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/detecting-tension/detecting-tension/pipe"
	"github.com/detecting-tension/detecting-tension/settings"
)

// object holds what the tests read of any kind of Kubernetes object.
type object struct {
	Kind       string
	StringData map[string]string `yaml:"stringData"`
	Spec       struct {
		Replicas int
		Template struct {
			Metadata struct{ Labels map[string]string }
			Spec     pod
		}
	}
}

type pod struct {
	Containers []container
	Volumes    []struct{ Name string }
}

type container struct {
	Env   []struct{ Name, Value string }
	Ports []struct {
		Number int `yaml:"containerPort"`
	}
	Mounts []struct {
		Name string
		Path string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
	Liveness  probe  `yaml:"livenessProbe"`
	Readiness probe  `yaml:"readinessProbe"`
	Startup   *probe `yaml:"startupProbe"`
}

type probe struct {
	HTTPGet struct{ Path string } `yaml:"httpGet"`
}

func objectsOfKind(t *testing.T, kind, manifest string) []object {
	t.Helper()
	var objects []object
	documents := yaml.NewDecoder(strings.NewReader(manifest))
	for {
		var next object
		err := documents.Decode(&next)
		if errors.Is(err, io.EOF) {
			require.NotEmpty(t, objects, kind)
			return objects
		}
		require.NoError(t, err)
		if next.Kind == kind {
			objects = append(objects, next)
		}
	}
}

// load gives a deployment's settings to the real parser, and checks what every deployment must get right.
func load(t *testing.T, deployment object) settings.Settings {
	t.Helper()
	require.Len(t, deployment.Spec.Template.Spec.Containers, 1)
	service := deployment.Spec.Template.Spec.Containers[0]
	var environ []string
	for name, value := range objectsOfKind(t, "Secret", read(t, "kubernetes.yaml"))[0].StringData {
		environ = append(environ, name+"="+value)
	}
	use := settings.Use{Takes: settings.All, Needs: settings.Store | settings.Node}
	for _, variable := range service.Env {
		environ = append(environ, variable.Name+"="+variable.Value)
		// The parser passes over a variable that is not close to one of its own.
		assert.True(t, slices.ContainsFunc(use.Keys(), func(key settings.Key) bool { return key.Variable() == variable.Name }), variable.Name)
	}
	loaded, err := settings.Load(use, nil, environ)
	require.NoError(t, err)

	assert.Equal(t, 2, deployment.Spec.Replicas)
	assert.Equal(t, fmt.Sprintf(":%d", service.Ports[0].Number), loaded.Listen)
	assert.Empty(t, loaded.Token, "a token that ships is known to all")
	assert.Equal(t, "/livez", service.Liveness.HTTPGet.Path)
	assert.Equal(t, "/readyz", service.Readiness.HTTPGet.Path)
	assert.Nil(t, service.Startup)
	return loaded
}

func TestTheSingleFileServesOneNode(t *testing.T) {
	deployment := objectsOfKind(t, "Deployment", read(t, "kubernetes.yaml"))[0]
	assert.True(t, load(t, deployment).Fleet().IsSingle())
}

// The overlay can then be applied over the single file, and neither can drift from the other.
func TestTheOneNodeOverlayIsTheSingleFileWithoutItsSecret(t *testing.T) {
	_, withoutSecret, _ := strings.Cut(read(t, "kubernetes.yaml"), "\n---\n")
	directory := filepath.Dir(writeTemporary(t, withoutSecret))
	require.NoError(t, os.WriteFile(filepath.Join(directory, "kustomization.yaml"), []byte("resources: [file.yaml]"), 0o600))
	assert.Equal(t, run(t, "kustomize", "build", directory), run(t, "kustomize", "build", "overlays/one-node"))
}

func TestTheFleetOverlayHasEveryShardOnce(t *testing.T) {
	deployments := objectsOfKind(t, "Deployment", run(t, "kustomize", "build", "overlays/fleet"))
	podLabels := map[string]bool{}
	for i, deployment := range deployments {
		fleet := load(t, deployment).Fleet()
		assert.True(t, fleet.AllNodes)
		assert.Equal(t, pipe.Shard{Index: uint32(i), Count: uint32(len(deployments))}, fleet.Shard)
		podLabels[fmt.Sprint(deployment.Spec.Template.Metadata.Labels)] = true
	}
	assert.Len(t, podLabels, len(deployments), "a shard must not select another's pods")
}

func TestEachOverlayCanMountAPrivateCA(t *testing.T) {
	for _, overlay := range []string{"one-node", "fleet"} {
		copied := t.TempDir()
		require.NoError(t, os.CopyFS(copied, os.DirFS(".")))
		directory := filepath.Join(copied, "overlays", overlay)
		file := filepath.Join(directory, "kustomization.yaml")
		uncommented := strings.Replace(read(t, file), "# components:", "components:", 1)
		require.NoError(t, os.WriteFile(file, []byte(uncommented), 0o600))

		for _, deployment := range objectsOfKind(t, "Deployment", run(t, "kustomize", "build", directory)) {
			load(t, deployment)
			pod := deployment.Spec.Template.Spec
			require.Len(t, pod.Volumes, 1)
			require.Len(t, pod.Containers[0].Mounts, 1)
			assert.Equal(t, pod.Volumes[0].Name, pod.Containers[0].Mounts[0].Name)
			assert.Equal(t, "/etc/tension", pod.Containers[0].Mounts[0].Path)
		}
	}
}
