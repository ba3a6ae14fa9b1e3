apiVersion: v2
name: otelquorum
description: Judges agent runs against what they owed, from their OpenTelemetry spans.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
