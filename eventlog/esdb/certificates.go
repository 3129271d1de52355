package esdb

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/detecting-tension/detecting-tension/internal/smallfile"
)

// transportCredentials reads the files anew at each call, since certificates get renewed.
func (o *options) transportCredentials() (credentials.TransportCredentials, error) {
	if !o.tls {
		return insecure.NewCredentials(), nil
	}
	config := &tls.Config{InsecureSkipVerify: !o.verifyCert} //nolint:gosec // The connection string asks for it.
	if o.caFile != "" {
		authorities, err := loadAuthorities(o.caFile)
		if err != nil {
			return nil, err
		}
		config.RootCAs = authorities
	}
	if o.userCertFile != "" || o.userKeyFile != "" {
		pair, err := loadKeyPair(o.userCertFile, o.userKeyFile)
		if err != nil {
			return nil, fmt.Errorf("userCertFile and userKeyFile must name a certificate and its key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return credentials.NewTLS(config), nil
}

func loadAuthorities(path string) (*x509.CertPool, error) {
	content, err := readCertificateFile(path)
	if err != nil {
		return nil, fmt.Errorf("tlsCaFile %w", err)
	}
	authorities := x509.NewCertPool()
	if authorities.AppendCertsFromPEM(content) {
		return authorities, nil
	}
	authority, err := x509.ParseCertificate(content)
	if err != nil {
		return nil, errors.New("tlsCaFile holds no certificate in PEM format, which begins with -----BEGIN CERTIFICATE-----, nor one in DER")
	}
	authorities.AddCert(authority)
	return authorities, nil
}

func loadKeyPair(certFile, keyFile string) (tls.Certificate, error) {
	certificate, err := readCertificateFile(certFile)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("the certificate %w", err)
	}
	key, err := readCertificateFile(keyFile)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("the key %w", err)
	}
	return tls.X509KeyPair(certificate, key)
}

func readCertificateFile(path string) ([]byte, error) {
	const byteOrderMark = "\ufeff"
	content, err := smallfile.Read(path)
	return bytes.TrimPrefix(content, []byte(byteOrderMark)), err
}
