"""Runs the test applications of django-mongodb-backend that are named as arguments."""

import os
import sys
from unittest import TestResult

import django
import guard  # noqa: F401
import outcomes
from django.conf import settings
from django.test.runner import DiscoverRunner

applications = sys.argv[1:]
database = {"ENGINE": "django_mongodb_backend", "HOST": "localhost", "PORT": int(os.environ["DB_PORT"])}
settings.configure(
    DATABASES={name: {**database, "NAME": f"django_{name}"} for name in ["default", "other"]},
    DEFAULT_AUTO_FIELD="django_mongodb_backend.fields.ObjectIdAutoField",
    INSTALLED_APPS=applications,
    SECRET_KEY="tests",
    USE_TZ=False,
)
django.setup()


class Runner(DiscoverRunner):  # type: ignore[misc]
    def suite_result(self, suite: object, result: TestResult, **options: object) -> int:
        # A failed subtest is reported under the test that it belongs to.
        failed = {getattr(test, "test_case", test).id() for test, _ in result.failures + result.errors}
        outcomes.save(result.testsRun - len(failed) - len(result.skipped) - len(result.expectedFailures), failed)
        return len(failed)


Runner(interactive=False).run_tests(applications)
