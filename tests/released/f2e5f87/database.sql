BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0004');
CREATE TABLE chores (
	name TEXT NOT NULL, 
	due_at DOUBLE NOT NULL, 
	mark DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "chores" VALUES('catching up',1.79851822006100916864e+09,1.79851792010647177702e+09);
INSERT INTO "chores" VALUES('tidying',1.79852152009605574609e+09,0.0);
CREATE TABLE jobs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	"key" TEXT NOT NULL, 
	repository_id BIGINT NOT NULL, 
	pull INTEGER NOT NULL, 
	head TEXT NOT NULL, 
	event JSON NOT NULL, 
	stage TEXT NOT NULL, 
	"plan" JSON, 
	check_id BIGINT, 
	outcome JSON, 
	superseded TEXT, 
	holder TEXT, 
	due_at DOUBLE NOT NULL, 
	attempts INTEGER DEFAULT '0' NOT NULL, 
	strikes INTEGER DEFAULT '0' NOT NULL, 
	error TEXT, 
	created_at DOUBLE NOT NULL
, lane TEXT DEFAULT 'cpu' NOT NULL, nudged BOOLEAN DEFAULT 0 NOT NULL, request JSON, flight JSON, run_id BIGINT, pool TEXT, capacity INTEGER, position INTEGER, slot INTEGER, admitted_at DOUBLE, installation BIGINT);
INSERT INTO "jobs" VALUES(1,'55dcca74-b5ba-4bba-b0a9-4f7e15e40bc2/1',4294967296,1,'7fe2f80c3ba4bdad4909c9cec343697f0fd07c25','{"cause": "pushed", "repository": {"id": 4294967296, "name": "acme/mixer", "installation": 77}, "head": "7fe2f80c3ba4bdad4909c9cec343697f0fd07c25", "sender": "maintainer"}','done','{"head": "7fe2f80c3ba4bdad4909c9cec343697f0fd07c25", "base_branch": "main", "withheld": null, "ref": null, "base_commit": null, "by_writers": true}',4294967298,'{"withheld": null, "base_config_error": null, "head_config_error": null, "offer": {"label": "run-multi-gpu", "has_pools": true}, "refusal": null, "suggestions": true, "report": {"schema": 1, "verdict": "failed", "findings": [{"kind": "indivisible", "evidence": "reproduced", "level": "error", "path": "tests/test_mixer.py", "line": 10, "message": "1 test passes on 1 device and fails on 2 and 4\nOn 2 devices, axis 0 has size 1; mesh axis \"data\" splits it 2 ways.\n`batch=1` overrides a default that scales with the device count.", "tests": ["tests/test_mixer.py::test_rows_sum_to_one"], "failing_counts": [2, 4], "passing_counts": [1], "introduced": true, "fix": {"diff": "--- a/tests/test_mixer.py\n+++ b/tests/test_mixer.py\n@@ -7,5 +7,5 @@\n \n \n def test_rows_sum_to_one():\n-    x = make_batch(batch=1)\n+    x = make_batch()\n     assert (mix(x).sum(axis=1) == 1).all()\n", "verified": true, "summary": "drop `batch=1`; the default is `jax.device_count()`", "counts": [1, 2, 4], "caution": ""}, "command": "ranksweep check tests/test_mixer.py::test_rows_sum_to_one --counts 1,2", "source": "    x = make_batch(batch=1)", "traceback": "tests/test_mixer.py:10\n    x = make_batch(batch=1)\nmixer.py:13\n    return jax.device_put(rows, NamedSharding(mesh, PartitionSpec(\"data\")))\nIndivisibleError: Sharding NamedSharding(mesh=Mesh(''data'': 2, axis_types=(Auto,)), spec=P(''data'',), memory_kind=device) implies that array axis 0 is partitioned 2 times, but the dimension size is 1 (full shape: (1, 4), per-dimension tiling factors: [2, 1] should evenly divide the shape)", "copies": []}], "tests": [{"id": "tests/test_mixer.py::test_rows_sum_to_one", "outcomes": {"1": "passed", "2": "failed", "4": "failed"}}], "unchecked": [], "suppressed": [], "counts": [1, 2, 4], "probe_counts": [], "static_only": false, "head": "7fe2f80c3ba4bdad4909c9cec343697f0fd07c25", "base": "29da4cf1a2876e4d837ec69e78c80b1d90e47011", "platform": "cpu", "devices": null}}',NULL,NULL,0.0,0,0,NULL,1.79851792024698066713e+09,'cpu',0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,77);
INSERT INTO "jobs" VALUES(2,'f2723681-9b97-4dc3-8307-921521c06a2b/1',4294967296,1,'7fe2f80c3ba4bdad4909c9cec343697f0fd07c25','{"cause": "labeled", "repository": {"id": 4294967296, "name": "acme/mixer", "installation": 77}, "head": "7fe2f80c3ba4bdad4909c9cec343697f0fd07c25", "sender": "maintainer", "label": "run-multi-gpu"}','done','{"head": "7fe2f80c3ba4bdad4909c9cec343697f0fd07c25", "base_branch": "main", "withheld": null, "ref": null, "base_commit": null, "by_writers": false}',4294967302,'{"withheld": null, "base_config_error": null, "head_config_error": null, "offer": null, "refusal": null, "suggestions": true, "report": {"schema": 1, "verdict": "failed", "findings": [{"kind": "indivisible", "evidence": "reproduced", "level": "error", "path": "tests/test_mixer.py", "line": 10, "message": "1 test passes on 1 device and fails on 2 and 4\nOn 2 devices, axis 0 has size 1; mesh axis \"data\" splits it 2 ways.\n`batch=1` overrides a default that scales with the device count.", "tests": ["tests/test_mixer.py::test_rows_sum_to_one"], "failing_counts": [2, 4], "passing_counts": [1], "introduced": true, "fix": {"diff": "--- a/tests/test_mixer.py\n+++ b/tests/test_mixer.py\n@@ -7,5 +7,5 @@\n \n \n def test_rows_sum_to_one():\n-    x = make_batch(batch=1)\n+    x = make_batch()\n     assert (mix(x).sum(axis=1) == 1).all()\n", "verified": false, "summary": "drop `batch=1`; the default is `jax.device_count()`", "counts": [], "caution": ""}, "command": "ranksweep check tests/test_mixer.py::test_rows_sum_to_one --counts 1,2 --gpu", "source": "    x = make_batch(batch=1)", "traceback": "tests/test_mixer.py:10\n    x = make_batch(batch=1)\nmixer.py:13\n    return jax.device_put(rows, NamedSharding(mesh, PartitionSpec(\"data\")))\nIndivisibleError: Sharding NamedSharding(mesh=Mesh(''data'': 2, axis_types=(Auto,)), spec=P(''data'',), memory_kind=device) implies that array axis 0 is partitioned 2 times, but the dimension size is 1 (full shape: (1, 4), per-dimension tiling factors: [2, 1] should evenly divide the shape)", "copies": []}], "tests": [{"id": "tests/test_mixer.py::test_rows_sum_to_one", "outcomes": {"1": "passed", "2": "failed", "4": "failed"}}], "unchecked": [], "suppressed": [], "counts": [1, 2, 4], "probe_counts": [], "static_only": false, "head": "7fe2f80c3ba4bdad4909c9cec343697f0fd07c25", "base": "29da4cf1a2876e4d837ec69e78c80b1d90e47011", "platform": "simulated", "devices": 4}}',NULL,NULL,0.0,0,0,NULL,1.79851797776809573178e+09,'gpu',0,'{"workflow": "ranksweep.yml", "ref": "main", "base": "29da4cf1a2876e4d837ec69e78c80b1d90e47011", "config": "{\"counts\":[1,2,4],\"probe_counts\":[],\"env\":{\"PYTEST_DISABLE_PLUGIN_AUTOLOAD\":\"1\"},\"gpu\":{\"pools\":[{\"name\":\"small\",\"runs_on\":[\"self-hosted\",\"gpu-x4\"],\"gpus\":4}]}}", "runs_on": ["self-hosted", "gpu-x4"], "timeout": 3600.0, "runner_wait": 1800.0, "context": {"withheld": null, "base_config_error": null, "head_config_error": null, "offer": null, "refusal": null, "suggestions": true}, "pool": {"name": "small", "runs_on": ["self-hosted", "gpu-x4"], "gpus": 4, "platform": "cuda", "jobs": 1, "timeout": 3600.0}, "label": "run-multi-gpu"}','{"sent_at": 1798517979.0664747, "started_at": 1798517979.810703, "cancelled_at": null, "ended": true}',4294967303,'77:gpu-x4,self-hosted',1,NULL,NULL,1.79851797892865204807e+09,77);
INSERT INTO "jobs" VALUES(3,'999dcdbe-2af3-4248-abb1-c44830cd8c7d/2',4294967296,2,'82c139fb0fcb02b5bf5b95c59cfc900291076a6c','{"cause": "pushed", "repository": {"id": 4294967296, "name": "acme/mixer", "installation": 77}, "head": "82c139fb0fcb02b5bf5b95c59cfc900291076a6c", "sender": "maintainer"}','done','{"head": "82c139fb0fcb02b5bf5b95c59cfc900291076a6c", "base_branch": "main", "withheld": null, "ref": null, "base_commit": null, "by_writers": true}',4294967305,'{"withheld": null, "base_config_error": null, "head_config_error": null, "offer": {"label": "run-multi-gpu", "has_pools": true}, "refusal": null, "suggestions": true, "report": {"schema": 1, "verdict": "passed", "findings": [], "tests": [], "unchecked": [], "suppressed": [], "counts": [1, 2, 4], "probe_counts": [], "static_only": false, "head": "82c139fb0fcb02b5bf5b95c59cfc900291076a6c", "base": "29da4cf1a2876e4d837ec69e78c80b1d90e47011", "platform": "cpu", "devices": null}}',NULL,NULL,0.0,0,0,NULL,1.79851798917746567721e+09,'cpu',0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,77);
INSERT INTO "jobs" VALUES(4,'bf13f6a5-d3bf-4c40-a382-03bb41ac9592/2',4294967296,2,'82c139fb0fcb02b5bf5b95c59cfc900291076a6c','{"cause": "labeled", "repository": {"id": 4294967296, "name": "acme/mixer", "installation": 77}, "head": "82c139fb0fcb02b5bf5b95c59cfc900291076a6c", "sender": "maintainer", "label": "run-multi-gpu"}','follow','{"head": "82c139fb0fcb02b5bf5b95c59cfc900291076a6c", "base_branch": "main", "withheld": null, "ref": null, "base_commit": null, "by_writers": false}',4294967306,NULL,NULL,NULL,1.7985180602362041473e+09,0,0,NULL,1.79851799724120593078e+09,'gpu',0,'{"workflow": "ranksweep.yml", "ref": "main", "base": "29da4cf1a2876e4d837ec69e78c80b1d90e47011", "config": "{\"counts\":[1,2,4],\"probe_counts\":[],\"env\":{\"PYTEST_DISABLE_PLUGIN_AUTOLOAD\":\"1\"},\"gpu\":{\"pools\":[{\"name\":\"small\",\"runs_on\":[\"self-hosted\",\"gpu-x4\"],\"gpus\":4}]}}", "runs_on": ["self-hosted", "gpu-x4"], "timeout": 3600.0, "runner_wait": 1800.0, "context": {"withheld": null, "base_config_error": null, "head_config_error": null, "offer": null, "refusal": null, "suggestions": true}, "pool": {"name": "small", "runs_on": ["self-hosted", "gpu-x4"], "gpus": 4, "platform": "cuda", "jobs": 1, "timeout": 3600.0}, "label": "run-multi-gpu"}','{"sent_at": 1798517998.5299692, "started_at": null, "cancelled_at": null, "ended": false}',4294967307,'77:gpu-x4,self-hosted',1,NULL,0,1.7985179984635944366e+09,77);
INSERT INTO "jobs" VALUES(5,'9334a1f2-9e62-4bad-94e0-a6512b8007b3/3',4294967296,3,'64590e6913d948e5a87fb38e5467a99cef313515','{"cause": "pushed", "repository": {"id": 4294967296, "name": "acme/mixer", "installation": 77}, "head": "64590e6913d948e5a87fb38e5467a99cef313515", "sender": "maintainer"}','done','{"head": "64590e6913d948e5a87fb38e5467a99cef313515", "base_branch": "main", "withheld": null, "ref": null, "base_commit": null, "by_writers": true}',4294967308,'{"withheld": null, "base_config_error": null, "head_config_error": null, "offer": {"label": "run-multi-gpu", "has_pools": true}, "refusal": null, "suggestions": true, "report": {"schema": 1, "verdict": "passed", "findings": [], "tests": [], "unchecked": [], "suppressed": [], "counts": [1, 2, 4], "probe_counts": [], "static_only": false, "head": "64590e6913d948e5a87fb38e5467a99cef313515", "base": "29da4cf1a2876e4d837ec69e78c80b1d90e47011", "platform": "cpu", "devices": null}}',NULL,NULL,0.0,0,0,NULL,1.79851800030688095091e+09,'cpu',0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,77);
INSERT INTO "jobs" VALUES(6,'d4e2d611-24ad-4d3b-ad2b-8536424444aa/3',4294967296,3,'64590e6913d948e5a87fb38e5467a99cef313515','{"cause": "labeled", "repository": {"id": 4294967296, "name": "acme/mixer", "installation": 77}, "head": "64590e6913d948e5a87fb38e5467a99cef313515", "sender": "maintainer", "label": "run-multi-gpu"}','queue','{"head": "64590e6913d948e5a87fb38e5467a99cef313515", "base_branch": "main", "withheld": null, "ref": null, "base_commit": null, "by_writers": false}',4294967309,NULL,NULL,NULL,1.79860441066953897475e+09,0,0,NULL,1.79851800868994402883e+09,'gpu',0,'{"workflow": "ranksweep.yml", "ref": "main", "base": "29da4cf1a2876e4d837ec69e78c80b1d90e47011", "config": "{\"counts\":[1,2,4],\"probe_counts\":[],\"env\":{\"PYTEST_DISABLE_PLUGIN_AUTOLOAD\":\"1\"},\"gpu\":{\"pools\":[{\"name\":\"small\",\"runs_on\":[\"self-hosted\",\"gpu-x4\"],\"gpus\":4}]}}", "runs_on": ["self-hosted", "gpu-x4"], "timeout": 3600.0, "runner_wait": 1800.0, "context": {"withheld": null, "base_config_error": null, "head_config_error": null, "offer": null, "refusal": null, "suggestions": true}, "pool": {"name": "small", "runs_on": ["self-hosted", "gpu-x4"], "gpus": 4, "platform": "cuda", "jobs": 1, "timeout": 3600.0}, "label": "run-multi-gpu"}',NULL,NULL,'77:gpu-x4,self-hosted',1,1,NULL,NULL,77);
INSERT INTO "jobs" VALUES(7,'c4d6efbe-7be6-4b94-9135-25badae40b5c/4',4294967296,4,'24626b38020173a20ded6b69f0895d2b382f8ec0','{"cause": "pushed", "repository": {"id": 4294967296, "name": "acme/mixer", "installation": 77}, "head": "24626b38020173a20ded6b69f0895d2b382f8ec0", "sender": "maintainer"}','sweep','{"head": "24626b38020173a20ded6b69f0895d2b382f8ec0", "base_branch": "main", "withheld": null, "ref": null, "base_commit": null, "by_writers": true}',4294967310,NULL,NULL,NULL,1.79851801271620130541e+09,1,0,NULL,1.79851801074983787534e+09,'cpu',0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,77);
INSERT INTO "jobs" VALUES(8,'8d5ece1e-d17b-4f1a-83be-966b83d4cf71/5',4294967296,5,'0306ee3c6f64776d943175a40c987cb6a59052e8','{"cause": "pushed", "repository": {"id": 4294967296, "name": "acme/mixer", "installation": 77}, "head": "0306ee3c6f64776d943175a40c987cb6a59052e8", "sender": "stranger"}','triage',NULL,NULL,NULL,NULL,NULL,0.0,0,0,NULL,1.79851801477020621297e+09,'cpu',0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,77);
INSERT INTO "jobs" VALUES(9,'eede7ae9-e23b-416c-b58a-a2281f4c400e/5',4294967296,5,'0000000000000000000000000000000000000000','{"cause": "commented", "repository": {"id": 4294967296, "name": "acme/mixer", "installation": 77}, "head": "0000000000000000000000000000000000000000", "sender": "maintainer", "remark": {"id": 4294967312, "written_at": 1798518014.0, "orders": [{"name": "approve", "argument": "0306ee3c6f64776d943175a40c987cb6a59052e8"}]}}','triage',NULL,NULL,NULL,NULL,NULL,0.0,0,0,NULL,1.79851801479693746569e+09,'cpu',0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,77);
INSERT INTO "jobs" VALUES(10,'6cde5dfe-9593-4045-b638-9dcebd35feb2/0',4294967296,0,'31700c05c68840d65b337af57a8aa7c9a06d4be7','{"cause": "grouped", "repository": {"id": 4294967296, "name": "acme/mixer", "installation": 77}, "head": "31700c05c68840d65b337af57a8aa7c9a06d4be7", "sender": "maintainer", "group": {"ref": "refs/heads/gh-readonly-queue/main/pr-4294967313-29da4cf1a2876e4d837ec69e78c80b1d90e47011", "base_branch": "main", "base_commit": "29da4cf1a2876e4d837ec69e78c80b1d90e47011"}}','triage',NULL,NULL,NULL,NULL,NULL,0.0,0,0,NULL,1.7985180148636257648e+09,'cpu',0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,77);
CREATE TABLE pauses (
	installation BIGINT NOT NULL, 
	ends_at DOUBLE NOT NULL, 
	PRIMARY KEY (installation)
);
CREATE TABLE tallies (
	span TEXT NOT NULL, 
	lane TEXT NOT NULL, 
	ending TEXT NOT NULL, 
	bound INTEGER NOT NULL, 
	number BIGINT NOT NULL, 
	seconds DOUBLE NOT NULL, 
	PRIMARY KEY (span, lane, ending, bound)
);
INSERT INTO "tallies" VALUES('sweep','cpu','',60,1,5.49660619070000393531e+01);
INSERT INTO "tallies" VALUES('review','cpu','failed',60,1,5.75283696651458740243e+01);
INSERT INTO "tallies" VALUES('review','gpu','failed',15,1,1.13457455635070800779e+01);
INSERT INTO "tallies" VALUES('sweep','cpu','',15,2,1.44156198289997519168e+01);
INSERT INTO "tallies" VALUES('review','cpu','passed',15,2,1.64293742179870605468e+01);
CREATE TABLE workers (
	id TEXT NOT NULL, 
	host TEXT NOT NULL, 
	sandbox TEXT NOT NULL, 
	why TEXT NOT NULL, 
	seen_at DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
CREATE UNIQUE INDEX jobs_key ON jobs ("key");
CREATE INDEX jobs_pull ON jobs (repository_id, pull);
CREATE INDEX jobs_head ON jobs (repository_id, head);
CREATE INDEX jobs_unfinished ON jobs (id) WHERE stage != 'done';
CREATE UNIQUE INDEX jobs_talking ON jobs (repository_id, pull) WHERE holder IS NOT NULL AND stage != 'sweep';
CREATE UNIQUE INDEX jobs_slot ON jobs (pool, slot);
CREATE INDEX jobs_turn ON jobs (repository_id, id) WHERE stage != 'done';
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',10);
COMMIT;
