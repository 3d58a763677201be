"""Schemas for readiness and the doctor."""

from datetime import datetime
from typing import Literal
from uuid import UUID

from pydantic import BaseModel, Field

from models.fields import Input, Name


class Liveness(BaseModel):
    version: str
    simulated: bool


class Readiness(BaseModel):
    ready: bool
    problems: list[str]
    workers: int = 0
    due: int = 0
    queue_age_seconds: float = 0


class WorkerView(BaseModel):
    id: UUID
    slots: int
    in_flight: int
    heartbeat_at: datetime


class HoldView(BaseModel):
    scope: str = Field(description="A model, or * for all")
    code: str
    reason: str | None
    until: datetime = Field(description="When a turn next tries the API")


class HeldRuns(BaseModel):
    status: Literal["waiting", "paused"]
    code: str | None
    runs: int
    reason: str | None = Field(description="That of one of them")


class FleetStatus(Readiness):
    fleet: list[WorkerView]
    holds: list[HoldView]
    held: list[HeldRuns]


class DoctorOptions(Input):
    call: bool = Field(False, description="Make one small paid call per profile")
    profiles: list[Name] = Field([], description="Only these profiles", max_length=100)


class Check(BaseModel):
    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str
