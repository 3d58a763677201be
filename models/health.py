"""Schemas for readiness and the doctor."""

from typing import Literal

from pydantic import BaseModel, Field

from models.fields import Input, Name


class Liveness(BaseModel):
    version: str
    simulated: bool


class Readiness(BaseModel):
    ready: bool
    problems: list[str]
    workers: int = 0
    queue_age_seconds: float = 0


class DoctorOptions(Input):
    call: bool = Field(False, description="Make one small paid call per profile")
    profiles: list[Name] = Field([], description="Only these profiles", max_length=100)


class Check(BaseModel):
    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str
