package bucket

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	tmtypes "github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	"gocloud.dev/blob/s3blob"
)

type s3Store struct {
	client     *s3.Client
	uploader   *transfermanager.Client
	bucket     *string
	encryption tmtypes.ServerSideEncryption
	kmsKey     *string
}

// openS3 lets gocloud read the URL's options and AWS's standard credential chain, and keeps its client.
func openS3(ctx context.Context, l Location) (store, error) {
	query, _ := url.ParseQuery(l.options)
	if query.Has("endpoint") && !query.Has("use_path_style") && !query.Has("s3ForcePathStyle") {
		query.Set("use_path_style", "true")
	}
	opened, err := new(s3blob.URLOpener).OpenBucketURL(ctx, &url.URL{Scheme: S3, Host: l.Host, RawQuery: query.Encode()})
	if err != nil {
		return nil, cmp.Or(errors.Unwrap(err), err) // the outer error quotes every option
	}
	defer opened.Close()
	var client *s3.Client
	opened.As(&client)
	client = s3.New(client.Options(), func(o *s3.Options) {
		o.Region = cmp.Or(o.Region, "us-east-1")
		o.Retryer = retry.AddWithMaxBackoffDelay(retry.AddWithMaxAttempts(o.Retryer, attempts), 4*time.Second)
		o.DisableLogOutputChecksumValidationSkipped = true
		if c, ok := o.HTTPClient.(*awshttp.BuildableClient); ok {
			o.HTTPClient = c.WithTransportOptions(tune)
		}
	})
	s := &s3Store{client: client, bucket: &l.Host, uploader: transfermanager.New(client, func(o *transfermanager.Options) {
		o.PartSizeBytes, o.MultipartUploadThreshold, o.Concurrency = chunkSize, chunkSize, 2
		o.RequestChecksumCalculation = client.Options().RequestChecksumCalculation
		o.FailTimeout = time.Minute // to abort an upload whose context has ended
	})}
	for _, kind := range types.ServerSideEncryptionAes256.Values() {
		if strings.EqualFold(string(kind), query.Get("ssetype")) {
			s.encryption = tmtypes.ServerSideEncryption(kind)
		}
	}
	if query.Has("kmskeyid") {
		s.kmsKey = aws.String(query.Get("kmskeyid"))
	}
	return s, nil
}

// s3Object makes a version of the ETag, which the same bytes repeat, and the time, which a listing
// may give more exactly than a header can.
func s3Object(key string, size *int64, etag *string, modified *time.Time) Object {
	at := aws.ToTime(modified).Truncate(time.Second)
	version := strings.Trim(aws.ToString(etag), `"`) + "@" + strconv.FormatInt(at.Unix(), 10)
	return Object{Key: key, Size: aws.ToInt64(size), Version: version, Modified: at}
}

func etagOf(version string) *string {
	etag, _, _ := strings.Cut(version, "@")
	return aws.String(`"` + etag + `"`)
}

func (s *s3Store) list(ctx context.Context, folder string, how listing, each func(Object) bool) error {
	// XML cannot carry every character that a key can have, so keys come URL-encoded.
	in := &s3.ListObjectsV2Input{Bucket: s.bucket, Prefix: &folder, EncodingType: types.EncodingTypeUrl}
	in.MaxKeys = aws.Int32(int32(how.page))
	if how.shallow {
		in.Delimiter = aws.String("/")
	}
	if how.after > folder {
		in.StartAfter = &how.after
	}
	for pages := s3.NewListObjectsV2Paginator(s.client, in); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return s3Error(err, "s3:ListBucket")
		}
		for _, p := range page.CommonPrefixes {
			page.Contents = append(page.Contents, types.Object{Key: p.Prefix})
		}
		for _, o := range page.Contents {
			key := aws.ToString(o.Key)
			if page.EncodingType == types.EncodingTypeUrl {
				if key, err = url.QueryUnescape(key); err != nil {
					return err
				}
			}
			if !each(s3Object(key, o.Size, o.ETag, o.LastModified)) {
				return nil
			}
		}
	}
	return nil
}

func (s *s3Store) stat(ctx context.Context, key string) (Object, error) {
	out, err := s.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: s.bucket, Key: &key})
	if err != nil {
		return Object{}, s3Error(err, "s3:GetObject and s3:ListBucket")
	}
	o := s3Object(key, out.ContentLength, out.ETag, out.LastModified)
	o.origin, o.originKnown = out.Metadata[originKey], true
	return o, nil
}

func (s *s3Store) read(ctx context.Context, key string) (*Reader, error) {
	out, err := s.client.GetObject(ctx, &s3.GetObjectInput{Bucket: s.bucket, Key: &key})
	if err != nil {
		return nil, s3Error(err, "s3:GetObject")
	}
	body := out.Body
	if sum := md5Of(out); sum != nil {
		body = &md5Checker{body, md5.New(), sum}
	}
	return &Reader{body, s3Object(key, out.ContentLength, out.ETag, out.LastModified)}, nil
}

// md5Of returns the ETag where it is the content's MD5 and the SDK has no stored checksum to check.
func md5Of(out *s3.GetObjectOutput) []byte {
	sum, err := hex.DecodeString(strings.Trim(aws.ToString(out.ETag), `"`))
	stored := cmp.Or(out.ChecksumCRC32, out.ChecksumCRC32C, out.ChecksumCRC64NVME, out.ChecksumSHA1, out.ChecksumSHA256)
	plain := out.ServerSideEncryption == "" || out.ServerSideEncryption == types.ServerSideEncryptionAes256
	if err != nil || len(sum) != md5.Size || stored != nil || !plain || out.StorageClass == types.StorageClassExpressOnezone {
		return nil
	}
	return sum
}

type md5Checker struct {
	io.ReadCloser
	hash hash.Hash
	want []byte
}

func (c *md5Checker) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	c.hash.Write(p[:n])
	if errors.Is(err, io.EOF) && !bytes.Equal(c.hash.Sum(nil), c.want) {
		err = errors.New("the content does not match its checksum")
	}
	return n, err
}

func (s *s3Store) readRange(ctx context.Context, key, version string, offset, length int64) (io.ReadCloser, error) {
	out, err := s.client.GetObject(ctx, &s3.GetObjectInput{
		Bucket: s.bucket, Key: &key, Range: aws.String(fmt.Sprintf("bytes=%d-%d", offset, offset+length-1)),
	}, func(o *s3.Options) { o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired })
	if err != nil {
		return nil, s3Error(err, "s3:GetObject")
	}
	if !sameContent(s3Object(key, nil, out.ETag, out.LastModified).Version, version) {
		return nil, errors.Join(ErrChanged, out.Body.Close())
	}
	return out.Body, nil
}

func (s *s3Store) write(ctx context.Context, key string, body io.Reader, options WriteOptions) error {
	in := &transfermanager.UploadObjectInput{
		Bucket: s.bucket, Key: &key, Body: body, ContentLength: &options.Size,
		ServerSideEncryption: s.encryption, SSEKMSKeyID: s.kmsKey,
	}
	if options.Origin != "" {
		in.Metadata = map[string]string{originKey: options.Origin}
	}
	if options.IfVersion == Absent {
		in.IfNoneMatch = aws.String("*")
	} else if options.IfVersion != "" {
		in.IfMatch = etagOf(options.IfVersion)
	}
	_, err := s.uploader.UploadObject(ctx, in)
	if err = s3Error(err, "s3:PutObject"); in.IfMatch != nil && errors.Is(err, ErrNotFound) {
		return ErrChanged
	}
	return err
}

func (s *s3Store) remove(ctx context.Context, key string) error {
	_, err := s.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: s.bucket, Key: &key})
	return s3Error(err, "s3:DeleteObject")
}

func s3Error(err error, permission string) error {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		switch api.ErrorCode() {
		case "NoSuchKey", "NotFound":
			return ErrNotFound
		case "NoSuchBucket":
			return errNoBucket
		case "PreconditionFailed", "ConditionalRequestConflict":
			return ErrChanged
		}
	}
	if answer, ok := errors.AsType[*awshttp.ResponseError](err); ok && answer.Response.Response != nil {
		if answer.HTTPStatusCode() == http.StatusForbidden {
			return fmt.Errorf("%w (this needs %s)", err, permission)
		}
		if region := answer.Response.Header.Get("X-Amz-Bucket-Region"); region != "" && answer.HTTPStatusCode() <= http.StatusBadRequest {
			return fmt.Errorf("%w (the bucket is in %s: add ?region=%[2]s to its URL)", err, region)
		}
	}
	return err
}
