"""Tests of OpenVINO's format. Its packages send telemetry unless this is set before they are imported."""

import os

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
