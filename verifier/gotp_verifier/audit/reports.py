"""What an auditor's signed report amounts to. A good signature on a report of failures is no pass."""

from collections import Counter

from ..support.errors import UNCHECKED_REASONS, Rejected, Unchecked
from ..wire.statements import AuditReport


def describe_report(report: AuditReport) -> str:
    told = f"{report.reproduced:,} of {report.drawn:,} entries of {report.head.origin} were reproduced"
    if reasons := Counter(failure.reason for failure in report.failures):
        told += f" ({', '.join(f'{count:,} {reason}' for reason, count in reasons.most_common())})"
    told += (
        f", in a log of {report.head.size:,}; {report.recomputed:,} of {report.statements:,} statements were recomputed"
    )
    if report.alarms:
        told += f"; there are {report.alarms:,} drift alarms"
    if report.bound is None and report.drawn + report.statements < report.head.size:
        told += "; it gives no bound on the other entries"
    return told


def check_report(report: AuditReport) -> None:
    said = f"the signature is good, and the auditor says that {describe_report(report)}"
    if any(failure.reason not in UNCHECKED_REASONS for failure in report.failures):
        raise Rejected("audit-failed", said)
    if report.failures or report.reproduced != report.drawn:
        raise Unchecked("audit-incomplete", said)
