package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/bqferry/bqferry/internal/decode/decodetest"
)

func TestLogins(t *testing.T) {
	const right, wrong = "right-s3cret", "wrong-s3cret"
	registry := srfake.New(srfake.WithAuth("Basic " + base64.StdEncoding.EncodeToString([]byte("ann:"+right))))
	defer registry.Close()
	registry.SeedSchema("order", 1, 1, sr.Schema{Schema: orderV1})
	https := httptest.NewTLSServer(registry.Handler())
	defer https.Close()

	kafka := startKafka(t, kfake.SeedTopics(1, "shop"), kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-512", "ann", right),
		kfake.TLS(&tls.Config{Certificates: https.TLS.Certificates}))
	roots := x509.NewCertPool()
	roots.AddCert(https.Certificate())
	producer, err := kgo.NewClient(kgo.SeedBrokers(kafka.Addr), kgo.DialTLSConfig(&tls.Config{RootCAs: roots}),
		kgo.SASL(scram.Auth{User: "ann", Pass: right}.AsSha512Mechanism()))
	if err != nil {
		t.Fatal(err)
	}
	defer producer.Close()
	kafka.Client = producer
	kafka.produce("shop", confluentFramed(1, decodetest.NewAvro(t, orderV1).Encode(t, `{"id":1,"coupon":"x"}`)))

	w := newWorkspace(t)
	w.write("conf/bqferry.yaml", fmt.Sprintf(`
streams:
  - brokers: [%q]
    topic: shop
    table: raw.orders
    auth:
      scram: {username: ann, password: file://password}
    tls: {ca: ca.pem}
    registry:
      url: %s
      auth: {basic: {username: ann, password: "${REGISTRY_PASSWORD}"}}
      tls: {ca: ca.pem}
`, kafka.Addr, https.URL))
	says := func(code int, command string, words ...string) {
		t.Helper()
		out := w.run(code, command, "-c", "conf/bqferry.yaml").String()
		for _, word := range words {
			if !strings.Contains(out, word) || strings.Contains(out, "s3cret") {
				t.Errorf("want %q and no secret in %s", word, out)
			}
		}
	}
	w.Env = []string{"REGISTRY_PASSWORD=" + wrong}
	w.write("conf/password", wrong+"\n")
	w.write("conf/ca.pem", "\xfe\xed\xfe\xed\x00\x00\x00\x02")
	says(2, "check", "bqferry.yaml:8", "keytool -importkeystore")

	w.write("conf/ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: https.Certificate().Raw})))
	says(1, "run", "SCRAM-SHA-512", "broker "+kafka.Addr)
	says(1, "check", "SCRAM-SHA-512", "the basic login", https.URL)

	w.Env = []string{"REGISTRY_PASSWORD=" + right}
	w.write("conf/password", right+"\n")
	says(0, "check", "raw.orders")
	says(0, "run", "loaded")
}
