-- Writes api.json, and a moonkiln.h that has every operation's host code and no kernel. That validates any call, and
-- names the manifest entry that would serve it. Usage: build/script bindings/planner.lua FOLDER

local api = require("gen.bundle.api")
local bundle = require("gen.bundle.sources")
local disk = require("gen.disk")
local dkjson = require("dkjson")
local operations = require("gen.operations")

local folder = assert(..., "usage: build/script bindings/planner.lua FOLDER")
local spec = { prefix = "", kernels = {}, operations = operations.names() }

disk.write(folder .. "/moonkiln.h", bundle.embedded_files(spec, {})["moonkiln.h"])
disk.write(folder .. "/api.json", dkjson.encode(api.as_json()))
