package testsvc

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// AzureStorage is a storage account with a blob and a queue service.
type AzureStorage struct {
	ConnectionString string
	Account          string
	Key              string // in base64
	BlobEndpoint     string // http://host:port/account
	QueueEndpoint    string
	restartable
}

// Azurite starts Microsoft's storage emulator, or uses the account that
// CLAIMBUS_TEST_AZURITE gives as a connection string with both endpoints. It
// keeps its data in memory, so a restart empties it.
func Azurite(t testing.TB) *AzureStorage {
	t.Helper()
	if named := os.Getenv("CLAIMBUS_TEST_AZURITE"); named != "" {
		return AzureStorageAt(named)
	}
	bin := Conda(t, "nodejs-22", "nodejs=22")
	dir := Install(t, "azurite-3.37.0", "the tests fetch it with npm", func(dir string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(bin, "npm"), "install", "--prefix", dir, "--no-audit", "--no-fund", "--ignore-scripts", "azurite@3.37.0")
		cmd.Env = append(os.Environ(), "PATH="+bin+string(os.PathListSeparator)+os.Getenv("PATH"))
		return cmd
	})
	blob, queue, table := Port(t), Port(t), Port(t)
	a := AzureStorageAt(fmt.Sprintf(
		"DefaultEndpointsProtocol=http;AccountName=test;AccountKey=%s;BlobEndpoint=http://%s/test;QueueEndpoint=http://%s/test",
		base64.StdEncoding.EncodeToString([]byte("claimbus-test-key")), Address(blob), Address(queue)))
	a.run(func() *Process {
		cmd := exec.Command(filepath.Join(bin, "node"), filepath.Join(dir, "node_modules/azurite/dist/src/azurite.js"),
			"--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence", "--silent",
			// In seconds. On a busy machine, the default of 5 closes a connection as a request goes out on it.
			"--blobKeepAliveTimeout", "600", "--queueKeepAliveTimeout", "600",
			"--blobHost", "127.0.0.1", "--blobPort", fmt.Sprint(blob),
			"--queueHost", "127.0.0.1", "--queuePort", fmt.Sprint(queue),
			"--tableHost", "127.0.0.1", "--tablePort", fmt.Sprint(table))
		cmd.Dir = t.TempDir()
		cmd.Env = append(os.Environ(), "AZURITE_ACCOUNTS="+a.Account+":"+a.Key)
		return Start(t, cmd).Await(Listening(Address(table))) // the last of the three to start
	})
	return a
}

// AzureStorageAt is the account of a connection string that has both endpoints.
func AzureStorageAt(connectionString string) *AzureStorage {
	fields := map[string]string{}
	for field := range strings.SplitSeq(connectionString, ";") {
		name, value, _ := strings.Cut(field, "=")
		fields[name] = value
	}
	return &AzureStorage{
		ConnectionString: connectionString,
		Account:          fields["AccountName"],
		Key:              fields["AccountKey"],
		BlobEndpoint:     strings.TrimSuffix(fields["BlobEndpoint"], "/"),
		QueueEndpoint:    strings.TrimSuffix(fields["QueueEndpoint"], "/"),
	}
}

// Env is the environment in which the Azure drivers use this account.
func (a *AzureStorage) Env() []string {
	return []string{"AZURE_STORAGE_CONNECTION_STRING=" + a.ConnectionString}
}

// Setenv applies Env to this process until t ends. Call it from a test that is
// not parallel; its subtests may be.
func (a *AzureStorage) Setenv(t testing.TB) { setenv(t, a.Env()) }

// Container creates an empty blob container and returns its name.
func (a *AzureStorage) Container(t testing.TB) string {
	t.Helper()
	name := freshName()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, a.BlobEndpoint+"/"+name+"?restype=container", nil)
	must(t, err)
	key, err := base64.StdEncoding.DecodeString(a.Key)
	must(t, err)

	const version = "2023-11-03"
	now := time.Now().UTC().Format(http.TimeFormat)
	// Shared Key signs eleven standard headers, all empty here.
	signature := hmacSHA256(key, fmt.Sprintf("PUT%sx-ms-date:%s\nx-ms-version:%s\n/%s%s\nrestype:container",
		strings.Repeat("\n", 12), now, version, a.Account, request.URL.Path))
	request.Header.Set("X-Ms-Date", now)
	request.Header.Set("X-Ms-Version", version)
	request.Header.Set("Authorization", "SharedKey "+a.Account+":"+base64.StdEncoding.EncodeToString(signature))
	must(t, expectSuccess(request))
	return name
}

// StoreURL creates an empty container and returns the URL of a store in it.
func (a *AzureStorage) StoreURL(t testing.TB) string {
	t.Helper()
	return "azblob://" + a.Container(t) + "/store"
}

func freshName() string { return "claimbus-" + strings.ToLower(rand.Text()) }
