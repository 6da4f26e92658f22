package alert

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// Webhook posts alerts in the format of Slack's incoming webhooks.
type Webhook struct {
	// URL returns the address, which is a secret.
	URL func(context.Context) (string, error)
}

// Slack reads these three as markup, which is how a field's name could ping a channel or hide a link.
var slackText = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

// Raised announces an alert.
func (w *Webhook) Raised(ctx context.Context, pipeline string, a Alert) error {
	return w.post(ctx, fmt.Sprintf("[%s] %s: %s\n%s\n%s", strings.ToUpper(a.Severity), pipeline, a.Name, a.Summary, a.Fix))
}

// Cleared announces that an alert is over.
func (w *Webhook) Cleared(ctx context.Context, pipeline, name string) error {
	return w.post(ctx, fmt.Sprintf("[RESOLVED] %s: %s", pipeline, name))
}

// Address returns the URL, if it is one. Its errors never quote it.
func (w *Webhook) Address(ctx context.Context) (string, error) {
	address, err := w.URL(ctx)
	address = strings.TrimSpace(address)
	if u, malformed := url.Parse(address); err == nil && (malformed != nil || u.Scheme != "https" && u.Scheme != "http") {
		err = errors.New("the webhook is not a URL that starts with https://")
	}
	return address, err
}

func (w *Webhook) post(ctx context.Context, text string) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	address, err := w.Address(ctx)
	if err != nil {
		return err
	}
	body, err := json.Marshal(map[string]string{"text": slackText.Replace(text)})
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := http.DefaultClient.Do(req)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return withURL.Err
	} else if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("the webhook answered %s", resp.Status)
	}
	return nil
}
